# Each row takes one thing away from Crowd-YOLO.
config = "crowd-yolo.py"
variants = {
    "Crowd-YOLO": {},
    "w/o stride 4": {"model.switches.p2": False},
    "w/o local contrast": {"model.switches.contrast": False},
    "w/o crowding": {"model.bbox_head.type": "TaskAlignedHead", "model.test_cfg.nms.iou_threshold": 0.7},
    "w/o weather": {"augment.fog": 0, "augment.low_light": 0},
    "w/o Muon": {"optim_wrapper.optimizer.type": "AdamW", "optim_wrapper.optimizer.lr": 0.002},
}
datasets = {"streets": "data/streets"}
settings = dict(img_size=320, epochs=30, protocols=["paper", "coco", "crowdhuman"])
seeds = [0, 1, 2]
