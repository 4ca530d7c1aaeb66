_base_ = "yolov8n.py"

model = dict(backbone=dict(out_indices=(1, 2, 3, 4)))
