_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

_size = dict(widen_factor=0.25, deepen_factor=0.33)
_widths = [256, 512, 1024]
model = dict(
    type="MMYOLODetector",
    backbone=dict(type="YOLOv5CSPDarknet", **_size),
    neck=dict(type="YOLOv5PAFPN", in_channels=_widths, out_channels=_widths, num_csp_blocks=3, **_size),
    # The head's defaults are YOLOv5's anchors and losses.
    bbox_head=dict(
        type="YOLOv5Head",
        head_module=dict(type="YOLOv5HeadModule", num_classes=None, in_channels=_widths, widen_factor=0.25),
    ),
    test_cfg=dict(score_thr=0.001, nms=dict(type="nms", iou_threshold=0.7), max_per_img=1000),
)
