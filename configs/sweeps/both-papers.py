# Both papers' models and all their baselines, under one schedule and the official labels, ignore regions
# included. Each model keeps its own optimiser.
variants = {
    "SSD": dict(config="ssd512.py", img_size=512),
    "DETR": "detr.py",
    "Faster R-CNN": "faster-rcnn.py",
    "Mask R-CNN": "mask-rcnn.py",
    "RT-DETR-l": "rt-detr-l.py",
    "RTMDet-tiny": "rtmdet-tiny.py",
    "YOLOv5n": "yolov5n.py",
    "YOLOv6n": "yolov6n.py",
    "YOLOv7-tiny": "yolov7-tiny.py",
    "YOLOv8n": "yolov8n.py",
    "YOLOv9t": "yolov9t.py",
    "YOLO-World-n": "yolo-world-n.py",
    "YOLO11n": "yolo11n.py",
    "FA-YOLO": dict(config="fa-yolo.py", baseline="YOLO11n"),
    "YOLO-RAD": "yolo-rad.py",
}
baseline = "YOLOv8n"
# These cuts keep the images that are scored apart from those that choose the checkpoint.
datasets = {
    "WiderPerson": dict(data_root="data/widerperson", split_policy="paper-8-2"),
    "CrowdHuman": dict(data_root="data/crowdhuman", split_policy="paper-8-2"),
    "RTTS": dict(data_root="data/rtts", classes="person", split_policy="paper-8-1-1"),
}
settings = dict(epochs=100, batch_size=16)
