# Crowd-YOLO beside both papers' models, each with the papers' recipe and with Crowd-YOLO's.
_recipe = {
    "optim_wrapper.optimizer": dict(_delete_=True, type="OrthogonalAdamW", lr=0.005, weight_decay=0.05),
    "optim_wrapper.nominal_batch_size": 16,
    "schedule": dict(warmup_epochs=1, min_warmup_batches=50),
    "ema": dict(decay=0.99, ramp=300),
    "augment": dict(plain_epochs=0, fog=0.2, low_light=0.1),
    "model.bbox_head.cls_weight": 1.0,
}
variants = {
    "Crowd-YOLO": "crowd-yolo.py",
    "YOLO11n": "yolo11n.py",
    "FA-YOLO": "fa-yolo.py",
    "YOLO-RAD": "yolo-rad.py",
    "YOLO11n, new recipe": dict(config="yolo11n.py", **_recipe),
    "FA-YOLO, new recipe": dict(config="fa-yolo.py", **_recipe),
    "YOLO-RAD, new recipe": dict(config="yolo-rad.py", **_recipe),
}
baseline = "YOLO-RAD"
datasets = {"streets": "data/streets"}
settings = dict(img_size=320, epochs=30, protocols=["paper", "coco", "crowdhuman"])
seeds = [0, 1, 2]
