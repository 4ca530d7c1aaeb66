# The paper's Table 4: CrowdHuman, with the classes head and person.
variants = {"YOLOv8n": "yolov8n.py", "YOLO-RAD": "yolo-rad.py"}
baseline = "YOLOv8n"
datasets = {
    "CrowdHuman": dict(data_root="data/crowdhuman", label_policy="yolo-rad", split_policy="paper-8-2"),
}
settings = dict(epochs=300, batch_size=8, best_by="paper/fitness")
