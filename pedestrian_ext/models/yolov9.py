"""YOLOv9t (Wang et al., 2024) as Ultralytics builds it, without the paper's auxiliary branch."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.backbones import STAGES, YOLOv8Backbone
from pedestrian_ext.models.layers.blocks import SPPF, Bottleneck, C3k, Split
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.rep import RepConv
from pedestrian_ext.models.necks.pan import YOLOv8Neck

WIDTHS = (32, 64, 96, 128)


class AveragedConv(Conv):
    """Halves a map: a 2x2 mean at stride 1, then a 3x3 convolution at stride 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(F.avg_pool2d(x, 2, stride=1))


def _rep_bottleneck(channels: int) -> Bottleneck:
    bottleneck = Bottleneck(channels)
    bottleneck.add_module("conv1", RepConv(channels))
    return bottleneck


def _gelan_unit(channels: int) -> nn.Module:
    block = C3k(channels)
    block.blocks = nn.Sequential(*(_rep_bottleneck(channels // 2) for _ in range(3)))
    return nn.Sequential(block, Conv(channels, channels))


def gelan(in_channels: int, out_channels: int) -> Split:
    """The generalised efficient layer aggregation block."""
    return Split(in_channels, out_channels, _gelan_unit, num_blocks=2)


@MODELS.register_module()
class YOLOv9Backbone(YOLOv8Backbone):
    """The backbone in its t form. The arguments are those of ``YOLOv8Backbone``."""

    def __init__(
        self,
        out_indices: Sequence[int] = (2, 3, 4),
        plugins: Sequence[dict] | None = None,
        frozen_stages: int = -1,
        norm_eval: bool = False,
    ) -> None:
        super().__init__(
            0.25, out_indices=out_indices, plugins=plugins, frozen_stages=frozen_stages, norm_eval=norm_eval
        )

    def _stage(
        self, stage: int, channels: int, width: int, downsample: Callable[[int, int], nn.Module]
    ) -> tuple[list[nn.Module], int]:
        width = WIDTHS[stage - 1]
        if stage == 1:
            return [downsample(channels, width), Split(width, width, lambda c: Conv(c, c), 2)], width
        layers = [AveragedConv(channels, width), gelan(width, width)]
        return [*layers, SPPF(width)] if stage == STAGES else layers, width


@MODELS.register_module()
class YOLOv9Neck(YOLOv8Neck):
    """YOLOv8's two passes, made of YOLOv9's blocks. Each level keeps its width."""

    def __init__(self, in_channels: Sequence[int]) -> None:
        super(YOLOv8Neck, self).__init__()
        pairs = list(pairwise(in_channels))
        self.top_down_layers = nn.ModuleList(gelan(coarse + fine, fine) for fine, coarse in reversed(pairs))
        self.downsample_layers = nn.ModuleList(AveragedConv(fine, coarse // 2) for fine, coarse in pairs)
        self.bottom_up_layers = nn.ModuleList(gelan(coarse // 2 + coarse, coarse) for _, coarse in pairs)
