"""Short training runs, for the tests of several folders."""

import json

import torch

from pedestrian_ext.engine import commands


def quick(data, folder, **settings):
    return {
        "data_root": str(data),
        "work_dir": str(folder),
        "img_size": 64,
        "epochs": 1,
        "batch_size": 4,
    } | settings


def train(data, folder, config="yolov8n.py", **settings):
    return commands.train(config, quick(data, folder, **settings))


def options(settings):
    return ["--cfg-options", *(f"{key}={value}" for key, value in settings.items())]


def record(folder):
    return json.loads((folder / "run.json").read_text())


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
