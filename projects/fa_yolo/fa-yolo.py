_base_ = "../../configs/yolo11n.py"

model = dict(
    switches=dict(fem=True, assa=True, c3assa=True, siou=True),
    backbone=dict(
        plugins=[
            dict(
                switch="fem", cfg=dict(type="FEM"), stages=(False, True, True, True), position="after_block"
            ),
            dict(switch="assa", cfg=dict(type="ASSA"), stages=(False, False, False, True)),
        ]
    ),
    neck=dict(output_unit=dict(switch="c3assa", type="IRASSA")),  # makes those blocks C3ASSA
    bbox_head=dict(loss_bbox=dict(switch="siou", type="SIoULoss")),
)
