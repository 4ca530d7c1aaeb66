# The paper's Tables 2 and 3. Each model keeps its own optimiser.
variants = {
    "SSD": dict(config="ssd512.py", img_size=512),
    "DETR": "detr.py",
    "Faster R-CNN": "faster-rcnn.py",
    "Mask R-CNN": "mask-rcnn.py",
    "YOLOv5n": "yolov5n.py",
    "YOLOv7-tiny": "yolov7-tiny.py",
    "YOLOv8n": "yolov8n.py",
    "YOLOv9t": "yolov9t.py",  # The paper's "YOLOv9n". There is no such size, and t is the smallest.
    "YOLO11n": "yolo11n.py",
    "FA-YOLO": "fa-yolo.py",
}
baseline = "YOLO11n"
datasets = {
    "WiderPerson": dict(data_root="data/widerperson", label_policy="fa-yolo", split_policy="paper-8-2"),
    "RTTS": dict(data_root="data/rtts", label_policy="fa-yolo", split_policy="paper-8-1-1"),
}
settings = dict(epochs=100, batch_size=16, best_by="paper/fitness")
