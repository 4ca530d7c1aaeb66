_base_ = ["_base_/settings.py", "_base_/mmdet_recipe.py"]

img_size = 512
_widths = (512, 1024, 512, 256, 256, 256, 256)
model = dict(
    type="PedestrianSSD",
    _scope_="mmdet",
    base_batch_size=64,
    data_preprocessor=dict(type="SamplePreprocessor"),
    backbone=dict(type="SSDVGG", depth=16),
    neck=dict(
        type="SSDNeck",
        in_channels=_widths[:2],
        out_channels=_widths,
        level_strides=(2, 2, 2, 2, 1),
        level_paddings=(1, 1, 1, 1, 1),
        last_kernel_size=4,
    ),
    bbox_head=dict(
        type="SSDHead",
        num_classes=None,
        in_channels=_widths,
        anchor_generator=dict(
            type="SSDAnchorGenerator",
            scale_major=False,
            input_size=512,  # sets the anchors' sizes in pixels, whatever img_size is
            basesize_ratio_range=(0.1, 0.9),
            strides=[8, 16, 32, 64, 128, 256, 512],
            ratios=[[2], [2, 3], [2, 3], [2, 3], [2, 3], [2], [2]],
        ),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
    ),
    train_cfg=dict(
        assigner=dict(
            type="CrowdIoUAssigner",
            pos_iou_thr=0.5,
            neg_iou_thr=0.5,
            gt_max_assign_all=False,
            ignore_iof_thr=0.5,
        ),
        smoothl1_beta=1.0,
        allowed_border=-1,
        pos_weight=-1,
        neg_pos_ratio=3,
    ),
    test_cfg=dict(score_thr=0.001, nms=dict(type="nms", iou_threshold=0.45), max_per_img=1000),
)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.002, momentum=0.9, weight_decay=0.0005), nominal_batch_size=64
)
