_base_ = "../../configs/yolov8n.py"

model = dict(
    # ASFF-4 and DyHead-S each bring the stride-4 level with them. p2 adds that level alone.
    switches=dict(rfa=True, asff=True, dyhead=True, p2=False),
    backbone=dict(
        out_indices=(dict(switch=("p2", "asff", "dyhead"), value=1), 2, 3, 4),
        unit=dict(switch="rfa", type="RFABottleneck"),
        downsample=dict(switch="rfa", type="RFAConv"),
    ),
    neck=dict(
        unit=dict(switch="rfa", type="RFABottleneck", residual=False),
        downsample=dict(switch="rfa", type="RFAConv"),
    ),
    fusion=dict(switch="asff", type="ASFF4"),
    bbox_head=dict(head_module=dict(switch="dyhead", type="DyHeadS")),
)
