"""Turns the block configs that a backbone or neck is given into modules, with their channels filled in."""

from collections.abc import Callable

from mmyolo.registry import MODELS
from torch import nn

from pedestrian_ext.models.layers.blocks import MakeUnit
from pedestrian_ext.models.layers.conv import Conv


def unit_or(cfg: dict | None, default: MakeUnit) -> MakeUnit:
    """The configured unit of a block, which is built with ``in_channels``."""
    if cfg is None:
        return default
    return lambda channels: MODELS.build({"in_channels": channels, **cfg})


def downsampler(cfg: dict | None) -> Callable[[int, int], nn.Module]:
    """The configured stride-2 layer, which is built with ``in_channels``, ``out_channels`` and ``stride``."""
    if cfg is None:
        return lambda a, b: Conv(a, b, stride=2)
    return lambda a, b: MODELS.build({"in_channels": a, "out_channels": b, "stride": 2, **cfg})
