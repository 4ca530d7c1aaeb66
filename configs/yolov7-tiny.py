_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

_leaky = dict(type="LeakyReLU", negative_slope=0.1)
_widths = [128, 256, 512]
model = dict(
    type="MMYOLODetector",
    backbone=dict(type="YOLOv7Backbone", arch="Tiny", act_cfg=_leaky),
    neck=dict(
        type="YOLOv7PAFPN",
        is_tiny_version=True,
        in_channels=_widths,
        out_channels=[64, 128, 256],
        block_cfg=dict(type="TinyDownSampleBlock", middle_ratio=0.25),
        upsample_feats_cat_first=False,
        use_repconv_outs=False,
        act_cfg=_leaky,
    ),
    bbox_head=dict(
        type="YOLOv7Head",
        head_module=dict(type="YOLOv7HeadModule", num_classes=None, in_channels=_widths),
        prior_generator=dict(
            type="mmdet.YOLOAnchorGenerator",
            base_sizes=[
                [(12, 16), (19, 36), (40, 28)],
                [(36, 75), (76, 55), (72, 146)],
                [(142, 110), (192, 243), (459, 401)],
            ],
            strides=[8, 16, 32],
        ),
        simota_candidate_topk=10,
    ),
    test_cfg=dict(score_thr=0.001, nms=dict(type="nms", iou_threshold=0.7), max_per_img=1000),
)
