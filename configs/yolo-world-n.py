_base_ = "yolov8n.py"

model = dict(
    type="YOLOWorld",
    # A .npy file with one text vector per class. With None they are load_from's, or else random.
    text_file=None,
    neck=dict(type="YOLOWorldNeck"),
    bbox_head=dict(head_module=dict(type="YOLOWorldHeadModule")),
)
