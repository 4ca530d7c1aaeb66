"""MMYOLO's own config and pipeline, with only the data, class count, image size and batch changed."""

import pedestrian_ext.compat  # isort: skip  # noqa: F401
import os
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.compat.stock import adapt_stock_config

MODELS = {
    "yolov5n": "yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py",
    "yolov6n": "yolov6/yolov6_n_syncbn_fast_8xb32-300e_coco.py",
    "yolov7-tiny": "yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py",
    "yolov8n": "yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py",
    "rtmdet-tiny": "rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py",
}


def train(job, watch):
    Path(job["out"]).mkdir()
    file = Path(job["out"], "stock.py")
    file.write_text(f"_base_ = 'mmyolo::{MODELS[job['model']]}'")
    cfg, loader = (cfg := Config.fromfile(file)), cfg.train_dataloader
    for _, part in list(nested_dicts([cfg.model, loader, cfg.custom_hooks], "")):
        part.pop("init_cfg", None)  # RTMDet's would download ImageNet weights.
        for key in part.keys() & {"img_scale", "scale", "size", "crop_size", "border"}:
            part[key] = tuple(side * job["size"] // 640 for side in part[key])
        if "num_classes" in part:
            part["num_classes"] = len(job["classes"])
    loader.update(batch_size=job["batch"], num_workers=min(loader.num_workers, os.cpu_count()))
    places = {"data_root": job["coco"], "ann_file": "train.json", "data_prefix": {"img": "images/"}}
    loader.dataset.update(places, metainfo={"classes": job["classes"]})
    unused = [f"{stage}_{part}" for stage in ("val", "test") for part in ("cfg", "dataloader", "evaluator")]
    cfg.update(dict.fromkeys(unused), work_dir=job["out"])
    adapt_stock_config(cfg)
    cfg.default_hooks.checkpoint = None
    runner = Runner.from_cfg(cfg)
    hook = Hook()
    hook.before_train_epoch, hook.after_train_epoch = watch.start, watch.stop
    runner.register_hook(hook)
    runner.train()
