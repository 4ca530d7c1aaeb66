"""Ultralytics at its defaults, but with our optimiser and as many threads as we have."""

import os

import torch
from peer import admit

MODELS = {
    "yolo11n": "yolo11n",
    "yolov8n": "yolov8n",
    "yolov9t": "yolov9t",
    "rt-detr-l": "rtdetr-l",
    "fa-yolo": "yolo11n",  # the smaller model that it extends
}


def train(job, watch):
    threads = torch.get_num_threads()
    admit(job["peer"], job["scratch"], verbose=True)
    from ultralytics import RTDETR, YOLO

    transformer = job["model"] == "rt-detr-l"
    model = (RTDETR if transformer else YOLO)(f"{MODELS[job['model']]}.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # It leaves a core unused.
    model.add_callback("on_train_epoch_start", watch.start)

    def stop(trainer):
        assert trainer.batch_size == job["batch"], "Ultralytics ran out of memory and halved its batch."
        watch.stop(
            images=min(len(trainer.train_loader) * job["batch"], job["images"])
        )  # It may drop the rest.

    model.add_callback("on_train_epoch_end", stop)
    options = {"imgsz": job["size"], "batch": job["batch"], "epochs": job["schedule"], "optimizer": "SGD"}
    if transformer:
        options |= {"optimizer": "AdamW", "lr0": 1e-4}
    if job["side"] == "ultralytics-best":
        options |= {"cache": "ram", "compile": True, "deterministic": False}
        workers = min(os.cpu_count(), 8)  # On a CPU it would set them to 0.
        model.add_callback(
            "on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", workers)
        )
    model.train(data=job["yaml"], project=job["out"], val=False, save=False, plots=False, **options)
