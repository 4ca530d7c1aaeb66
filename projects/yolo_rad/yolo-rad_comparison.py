# The paper's Table 2. Each model keeps its own optimiser.
variants = {
    "YOLOv5n": "yolov5n.py",
    "YOLOv6n": "yolov6n.py",
    "YOLOv7-tiny": "yolov7-tiny.py",
    "YOLOv8n": "yolov8n.py",
    "YOLO-World-n": "yolo-world-n.py",
    "RT-DETR-l": "rt-detr-l.py",
    "RTMDet-tiny": "rtmdet-tiny.py",
    "YOLO-RAD": "yolo-rad.py",
}
baseline = "YOLOv8n"
datasets = {
    "WiderPerson": dict(data_root="data/widerperson", label_policy="yolo-rad", split_policy="paper-8-2"),
}
settings = dict(epochs=300, batch_size=8, best_by="paper/fitness")
