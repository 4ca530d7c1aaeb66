_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

_size = dict(widen_factor=0.25, deepen_factor=0.33)
_widths = [128, 256, 512]
model = dict(
    type="MMYOLODetector",
    backbone=dict(type="YOLOv6EfficientRep", **_size),
    neck=dict(type="YOLOv6RepPAFPN", in_channels=[256, 512, 1024], out_channels=_widths, **_size),
    bbox_head=dict(
        type="YOLOv6Head",
        head_module=dict(type="YOLOv6HeadModule", num_classes=None, in_channels=_widths, widen_factor=0.25),
        loss_bbox=dict(
            type="IoULoss", iou_mode="siou", bbox_format="xyxy", loss_weight=2.5, return_iou=False
        ),
    ),
    train_cfg=dict(
        initial_epoch=4,
        initial_assigner=dict(type="ImageByImage", assigner=dict(type="LeanATSSAssigner", num_classes=None)),
        assigner=dict(type="ImageByImage", assigner=dict(type="LeanTaskAlignedAssigner", num_classes=None)),
    ),
    test_cfg=dict(score_thr=0.001, nms=dict(type="nms", iou_threshold=0.7), max_per_img=1000),
)
