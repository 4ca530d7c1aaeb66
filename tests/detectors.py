"""Checkpoints whose outputs depend on the image, without the cost of training them."""

import numpy as np
import torch
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS
from networks import shake

from pedestrian_ext.data.generated import draw_scene
from pedestrian_ext.engine.checkpoints import write_checkpoint
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.settings import set_class_count


def scene(width=160, height=96, seed=0):
    return draw_scene(np.random.default_rng(seed), (width, height), 6)[0]


def write_lively(path, config="yolov8n.py", classes=("person",), **meta):
    """In an untrained model the signal dies out. With BatchNorm's statistics measured, it does not."""
    cfg = load_config(config, {"img_size": 96})
    set_class_count(cfg.model, classes)
    init_default_scope("mmyolo")
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    shake(model, 0.02).train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    for name, bias in model.named_parameters():
        if "reg_preds" in name and name.endswith(".2.bias") and len(bias) == 64:
            bias.data -= torch.arange(16).repeat(4)  # Else every box would be larger than the image.
    if hasattr(model, "candidates"):
        images = torch.from_numpy(np.stack([scene(128, 96, seed) for seed in range(4)])).permute(0, 3, 1, 2)
        with torch.no_grad():
            model.candidates(images.flip(1) / 255)
            for name, variance in model.named_buffers():
                if name.endswith("running_var"):
                    variance *= 1.5  # Else it is chaotic, and rounding errors grow with every layer.
    write_checkpoint(path, model, {"config": cfg.to_dict(), "dataset_meta": {"classes": classes}, **meta})
    return path


def assert_same(found, expected, pixels=0.01):
    """Near-ties may come in either order, so each detection is matched to its nearest."""
    (boxes, scores, labels), (other_boxes, other_scores, other_labels) = found, expected
    assert len(scores) == len(other_scores) > 0
    gaps = np.abs(boxes[:, None] - other_boxes).max(2) / pixels
    gaps = np.maximum(gaps, np.abs(scores[:, None] - other_scores) / (0.002 * other_scores + 2e-7))
    gaps[labels[:, None] != other_labels] = np.inf
    assert max(gaps.min(0).max(), gaps.min(1).max()) < 1
