# The paper's Tables 4 and 5: FA-YOLO without each of its four changes.
config = "fa-yolo.py"
variants = {
    "FA-YOLO": {},
    "FA-YOLO w/o FEM": {"model.switches.fem": False},
    "FA-YOLO w/o ASSA": {"model.switches.assa": False},
    "FA-YOLO w/o C3ASSA": {"model.switches.c3assa": False},
    "FA-YOLO w/o SIoU": {"model.switches.siou": False},
}
baseline = "FA-YOLO"
datasets = {
    "WiderPerson": dict(data_root="data/widerperson", label_policy="fa-yolo", split_policy="paper-8-2"),
    "RTTS": dict(data_root="data/rtts", label_policy="fa-yolo", split_policy="paper-8-1-1"),
}
settings = dict(epochs=100, batch_size=16, best_by="paper/fitness")
