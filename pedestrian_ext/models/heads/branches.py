"""The layers that turn each level into class logits and box distributions.

Each is also a head module for MMYOLO's own ``YOLOv8Head``.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmyolo.models.utils import make_divisible
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv, restyle
from pedestrian_ext.models.layers.dyhead import DyHeadBlock
from pedestrian_ext.precision import widened


def expected_sides(distributions: Tensor) -> Tensor:
    """(..., 4, bins) logits -> (..., 4) distances to the left, top, right and bottom, in strides."""
    shares = widened(distributions).softmax(-1)
    # ONNX Runtime 1.30 and older skip a negative axis when they sum an empty tensor: a level with no one.
    return (shares * torch.arange(shares.shape[-1], device=shares.device)).sum(shares.dim() - 1)


@MODELS.register_module()
class V8HeadModule(nn.Module):
    """YOLOv8's branches, with the arguments and weight names of MMYOLO's ``YOLOv8HeadModule``.

    ``class_width`` grows with the class count by default. Weights trained on more classes need their own.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        featmap_strides: Sequence[int] = (8, 16, 32),
        widen_factor: float = 1.0,
        reg_max: int = 16,
        class_width: int | None = None,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
    ) -> None:
        super().__init__()
        self.num_classes, self.featmap_strides, self.reg_max = num_classes, featmap_strides, reg_max
        channels = self._prepare([make_divisible(width, widen_factor) for width in in_channels])
        class_width = class_width or max(channels[0], min(num_classes, 100))
        box_width = max(16, channels[0] // 4, 4 * reg_max)
        self.cls_preds, self.reg_preds = nn.ModuleList(), nn.ModuleList()
        for width, stride in zip(channels, featmap_strides, strict=True):
            self._add_branches(width, class_width, box_width, stride)
        restyle(self, norm_cfg, act_cfg)

    def _add_branches(self, width: int, class_width: int, box_width: int, stride: int) -> None:
        classes = self._class_output(class_width, stride)
        layers = self._class_layer(width, class_width), self._class_layer(class_width, class_width)
        self.cls_preds.append(nn.Sequential(*layers, classes))
        sides = output_layer(box_width, 4 * self.reg_max, bias=1.0)
        self.reg_preds.append(nn.Sequential(Conv(width, box_width), Conv(box_width, box_width), sides))

    def _class_output(self, width: int, stride: int) -> nn.Conv2d:
        """Its bias starts where a 640 px image holds five objects."""
        return output_layer(width, self.num_classes, math.log(5 / self.num_classes / (640 / stride) ** 2))

    def _prepare(self, channels: list[int]) -> list[int]:
        """Builds whatever comes before the branches, and returns the channels that they see."""
        return channels

    def _class_layer(self, in_channels: int, out_channels: int) -> nn.Module:
        return Conv(in_channels, out_channels)

    def logits(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Per level: class logits (batch, classes, h, w) and distributions (batch, h * w, 4, bins)."""
        classes = [branch(x) for branch, x in zip(self.cls_preds, levels, strict=True)]
        sides = [branch(x).flatten(2).mT for branch, x in zip(self.reg_preds, levels, strict=True)]
        return classes, [side.unflatten(2, (4, self.reg_max)) for side in sides]

    def forward(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
        """What ``YOLOv8Head`` expects: logits, distances and, in training, distributions."""
        classes, distributions = self.logits(levels)
        distances = [
            expected_sides(sides).mT.unflatten(2, logits.shape[2:])
            for logits, sides in zip(classes, distributions, strict=True)
        ]
        return (classes, distances, distributions) if self.training else (classes, distances)


@MODELS.register_module()
class YOLO11HeadModule(V8HeadModule):
    """YOLO11's branches: those for classes are depthwise separable."""

    def _class_layer(self, in_channels: int, out_channels: int) -> nn.Module:
        depthwise = Conv(in_channels, in_channels, groups=in_channels)
        return nn.Sequential(depthwise, Conv(in_channels, out_channels, 1))


@MODELS.register_module()
class DyHeadS(V8HeadModule):
    """YOLO-RAD's head: dynamic head blocks on all levels at one width, then YOLOv8's branches.

    Upstream's 256 channels and 6 blocks would cost far more than the rest of a nano model.
    """

    def __init__(self, *args: Any, channels: int = 64, num_blocks: int = 2, **kwargs: Any) -> None:
        self.channels, self.num_blocks = channels, num_blocks
        super().__init__(*args, **kwargs)

    def _prepare(self, channels: list[int]) -> list[int]:
        self.align = nn.ModuleList(Conv(width, self.channels, 1) for width in channels)
        self.blocks = nn.Sequential(*(DyHeadBlock(self.channels) for _ in range(self.num_blocks)))
        return [self.channels] * len(channels)

    def logits(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return super().logits(self.blocks([align(x) for align, x in zip(self.align, levels, strict=True)]))


@MODELS.register_module()
class CoupledHeadModule(V8HeadModule):
    """Classes and boxes share one 3x3 layer, which is enough for a few classes. Stride 4 goes without."""

    def _prepare(self, channels: list[int]) -> list[int]:
        levels = zip(channels, self.featmap_strides, strict=True)
        self.shared = nn.ModuleList(Conv(n, n) if stride > 4 else nn.Identity() for n, stride in levels)
        return channels

    def _add_branches(self, width: int, class_width: int, box_width: int, stride: int) -> None:
        self.cls_preds.append(nn.Sequential(self._class_output(width, stride)))
        # Boxes start about four strides wide. Even bins would make it fifteen, far too wide for a person.
        bias = -0.4 * torch.arange(self.reg_max).repeat(4)
        self.reg_preds.append(nn.Sequential(output_layer(width, 4 * self.reg_max, bias)))

    def logits(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return super().logits([layer(x) for layer, x in zip(self.shared, levels, strict=True)])


def output_layer(in_channels: int, out_channels: int, bias: float | Tensor) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, 1)
    assert conv.bias is not None
    conv.bias.data[:] = bias
    return conv
