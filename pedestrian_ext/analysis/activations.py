"""Where in an image one layer of a model responds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import pedestrian_ext.compat  # noqa: F401

# isort: split
import cv2
import numpy as np
import torch
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from pedestrian_ext.analysis.pictures import Pixels
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.evaluation.boxes import Floats
from pedestrian_ext.inference.detector import Detector

LAST_STAGES = ("fusion", "neck", "encoder", "backbone")
MOST_MAPS = 4


def choose_layer(detector: Detector, pixels: Pixels, wanted: str | None) -> str:
    """A layer that gives feature maps. By default, the last stage before the head."""
    layers = {
        name: part for name, part in detector.model.named_modules() if name not in ("", "data_preprocessor")
    }
    usable = _maps(detector, pixels, layers)[0]
    if wanted is None:
        stages = [name for name in LAST_STAGES if not isinstance(layers.get(name), nn.Identity)]
        return next(name for name in (*stages, *usable) if name in usable)
    if wanted in usable:
        return wanted
    # Of hundreds of names, list the first two levels under the part of the name that is right.
    steps = wanted.split(".")
    prefixes = (".".join([*steps[:end], ""]) for end in range(len(steps), -1, -1))
    prefix = next(prefix for prefix in prefixes if any(name.startswith(prefix) for name in usable))
    below = [name for name in layers if name in usable and name.startswith(prefix)]
    depth = max(min(name.count(".") for name in below), prefix.count(".") + 1)
    fault = (
        "gives no feature map." if wanted in layers else f"does not exist. {nearest(wanted, usable, False)}"
    )
    raise InputError(
        f"{detector.path}: the layer '{wanted}' {fault} Give --layer one of these, or a part of one: "
        f"{', '.join(name for name in below if name.count('.') <= depth)}."
    )


def heat_maps(detector: Detector, pixels: Pixels, layer: str) -> Iterator[tuple[str, Floats]]:
    """A description and a map for each of a layer's outputs. ``pixels`` are at the model's size already."""
    maps, (width, height), (left, top) = _maps(detector, pixels, {layer: detector.model.get_submodule(layer)})
    for number, heat in enumerate(maps[layer][:MOST_MAPS], start=1):
        spread = cv2.resize(heat, (width, height), interpolation=cv2.INTER_LINEAR)
        title = f"Output {number} of {len(maps[layer])}, stride {round(width / heat.shape[1])}"
        yield title, np.asarray(spread[top : top + pixels.shape[0], left : left + pixels.shape[1]], float)


@torch.no_grad()
def _maps(
    detector: Detector, pixels: Pixels, layers: Mapping[str, nn.Module]
) -> tuple[dict[str, list[Any]], tuple[int, int], tuple[int, int]]:
    """Each layer's maps of vector lengths, the size that they span, and the image's corner within that."""
    model, prepared = detector.model, detector.prepare(pixels)
    maps: dict[str, list[Any]] = defaultdict(list)
    span = list(prepared.pixels.shape[:2])

    def note_padding(_part: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        span[:] = inputs[0].shape[2:]  # Some models centre their input on a square.

    def keep(name: str, _part: nn.Module, _inputs: Any, outputs: Any) -> None:
        for x in _tensors(outputs):
            # Only a grid in the image's proportions: attention weights have four axes too.
            if x.ndim == 4 and len(x) == 1 and abs(x.shape[2] * span[1] - x.shape[3] * span[0]) < max(span):
                maps[name].append(x[0].float().square().sum(0).sqrt().cpu().numpy())

    with ExitStack() as hooks:
        hooks.enter_context(model.backbone.register_forward_pre_hook(note_padding))
        for name, part in layers.items():
            hooks.enter_context(part.register_forward_hook(partial(keep, name)))
        inputs = torch.from_numpy(prepared.pixels)[None].permute(0, 3, 1, 2)
        model.test_step({"inputs": inputs, "data_samples": [DetDataSample(metainfo=prepared.meta)]})
    top, left = ((whole - own) // 2 for whole, own in zip(span, pixels.shape, strict=False))
    return maps, (span[1], span[0]), (left, top)


def _tensors(value: Any) -> Iterable[Tensor]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [x for part in value for x in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []
