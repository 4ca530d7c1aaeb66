_base_ = "yolov8n.py"

model = dict(
    backbone=dict(_delete_=True, type="YOLOv9Backbone"),
    neck=dict(_delete_=True, type="YOLOv9Neck"),
)
