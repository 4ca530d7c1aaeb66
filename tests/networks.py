"""Builds models and batches for the tests of several folders."""

import torch
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS

from pedestrian_ext.engine.configs import load_config

STOCK_YOLOV8N = "mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py"


def build(config, **switches):
    init_default_scope("mmyolo")
    torch.manual_seed(0)
    model = MODELS.build(load_config(config, {f"model.switches.{k}": v for k, v in switches.items()}).model)
    model.init_weights()
    return model


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def random_rows(people, side, classes=1, largest=0.6):
    """Rows of image, label and box, for as many images as ``people`` has counts."""
    images = torch.arange(len(people)).repeat_interleave(torch.tensor(people))
    centres = torch.rand(len(images), 2) * side
    halves = (0.02 + torch.rand(len(images), 2) * largest) * side / 2
    boxes = torch.cat([centres - halves, centres + halves], 1).clamp(0, side)
    return torch.column_stack([images, torch.randint(classes, images.shape), boxes])


def shake(module, scale=0.1):
    """Moves every weight and statistic off its starting value, which is often a special one."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor += scale * (
                    torch.rand_like(tensor) if "running_var" in name else torch.randn_like(tensor)
                )
    return module
