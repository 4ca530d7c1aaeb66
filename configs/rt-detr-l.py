_base_ = ["_base_/settings.py", "_base_/yolo_recipe.py"]

model = dict(
    type="RTDETR",
    num_classes=None,  # follows from the data
    backbone=dict(type="HGNetV2"),
    neck=dict(type="HybridEncoder"),
    decoder=dict(type="RTDETRDecoder", num_queries=300, num_layers=6, num_denoising=100),
    criterion=dict(type="RTDETRLoss", cls_weight=1.0, l1_weight=5.0, giou_weight=2.0),
    test_cfg=dict(score_thr=0.001, max_per_img=1000),
)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.0001, weight_decay=0.0001),
    clip_grad=dict(max_norm=1.6),  # the paper's 0.1, for a loss that is summed over 16 images
    nominal_batch_size=16,
)
