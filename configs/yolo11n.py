_base_ = "yolov8n.py"

model = dict(
    backbone=dict(type="YOLO11Backbone", deepen_factor=0.5),
    neck=dict(type="YOLO11PAFPN", deepen_factor=0.5),
    bbox_head=dict(head_module=dict(type="YOLO11HeadModule")),
)
