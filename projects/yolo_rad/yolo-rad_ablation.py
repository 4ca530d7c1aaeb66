# The paper's Table 3, and a control that it lacks: the stride-4 level alone, which ASFF and DyHead-S bring.
def _only(*on):
    return {f"model.switches.{switch}": switch in on for switch in ("rfa", "asff", "dyhead", "p2")}


config = "yolo-rad.py"
variants = {
    "YOLOv8n": "yolov8n.py",
    "YOLOv8n + P2": _only("p2"),
    "YOLOv8n + RFA": _only("rfa"),
    "YOLOv8n + ASFF": _only("asff"),
    "YOLOv8n + DyHead-S": _only("dyhead"),
    "YOLOv8n + RFA + ASFF": _only("rfa", "asff"),
    "YOLOv8n + RFA + DyHead-S": _only("rfa", "dyhead"),
    "YOLOv8n + ASFF + DyHead-S": _only("asff", "dyhead"),
    "YOLO-RAD": {},
}
baseline = "YOLOv8n"
datasets = {
    "WiderPerson": dict(data_root="data/widerperson", label_policy="yolo-rad", split_policy="paper-8-2"),
}
settings = dict(epochs=300, batch_size=8, best_by="paper/fitness")
