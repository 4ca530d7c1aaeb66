_base_ = "../../configs/yolov8n.py"

_relu = dict(type="ReLU")  # Runtimes fold it into the convolution, which they cannot do with SiLU.
model = dict(
    switches=dict(contrast=True, p2=True),
    backbone=dict(
        _delete_=True,
        type="ResidualBackbone",
        widen_factor=0.25,
        last_stage_out_channels=768,
        out_indices=(dict(switch="p2", value=1), 2, 3, 4),
        contrast=dict(switch="contrast", value=True),
        act_cfg=_relu,
    ),
    neck=dict(_delete_=True, type="TaperedFPN", act_cfg=_relu),
    bbox_head=dict(
        type="CrowdHead", head_module=dict(type="CoupledHeadModule", act_cfg=_relu), cls_weight=1.0
    ),
    test_cfg=dict(nms=dict(iou_threshold=0.9)),
)

# The recipe. crowd-yolo_comparison.py gives it to other models too.
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="OrthogonalAdamW", lr=0.005, weight_decay=0.05), nominal_batch_size=16
)
schedule = dict(warmup_epochs=1, min_warmup_batches=50)
ema = dict(decay=0.99, ramp=300)
augment = dict(plain_epochs=0, fog=0.2, low_light=0.1)
