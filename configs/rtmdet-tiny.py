_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

_size = dict(widen_factor=0.375, deepen_factor=0.167, norm_cfg=dict(type="BN"))
model = dict(
    type="MMYOLODetector",
    bgr_mean=(103.53, 116.28, 123.675),
    bgr_std=(57.375, 57.12, 58.395),
    backbone=dict(type="CSPNeXt", **_size),
    neck=dict(type="CSPNeXtPAFPN", in_channels=[256, 512, 1024], out_channels=256, **_size),
    bbox_head=dict(
        type="RTMDetHead",
        head_module=dict(type="RTMDetSepBNHeadModule", num_classes=None, in_channels=256, widen_factor=0.375),
    ),
    train_cfg=dict(
        assigner=dict(type="ImageByImage", assigner=dict(type="LeanSoftLabelAssigner", num_classes=None))
    ),
    test_cfg=dict(score_thr=0.001, nms=dict(type="nms", iou_threshold=0.7), max_per_img=1000),
)

# RTMDet's rate is 0.004 for 256 images a step. A step here has 64.
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.001, weight_decay=0.05), clip_grad=None)
schedule = dict(final_lr_factor=0.05)
ema = dict(decay=0.9998)
