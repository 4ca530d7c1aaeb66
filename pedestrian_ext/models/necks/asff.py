"""YOLO-RAD's adaptive spatial feature fusion, in the four-level form of AFPN (Yang et al., 2023)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmyolo.models.utils import make_divisible
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.layers.blocks import weighted_sum
from pedestrian_ext.models.layers.conv import Conv


class FusedLevel(nn.Module):
    """One output level: all levels, brought to its shape and summed with per-pixel weights."""

    def __init__(self, channels: Sequence[int], level: int) -> None:
        super().__init__()
        self.level, width = level, channels[level]
        self.resample = nn.ModuleList()
        for source, source_width in enumerate(channels):
            step = 2 ** max(level - source, 0)
            same = source == level
            self.resample.append(nn.Identity() if same else Conv(source_width, width, step, step, padding=0))
        self.summarise = nn.ModuleList(Conv(width, 8, 1) for _ in channels)
        self.logits = nn.Conv2d(8 * len(channels), len(channels), 1)
        self.output = Conv(width, width)

    def _enlarged(self, maps: Sequence[Tensor]) -> list[Tensor]:
        size = maps[self.level].shape[2:]
        return [F.interpolate(x, size) if source > self.level else x for source, x in enumerate(maps)]

    def weights(self, resampled: Sequence[Tensor]) -> Tensor:
        # A 1x1 layer commutes with nearest upsampling, so it runs on the small map.
        summaries = [summarise(x) for summarise, x in zip(self.summarise, resampled, strict=True)]
        return self.logits(torch.cat(self._enlarged(summaries), 1)).softmax(1)

    def flops_correction(self, out: Tensor) -> int:
        """What ``weights`` saves against the published form, which summarises after upsampling."""
        saved = sum(1 - 4**-steps for steps in range(len(self.summarise) - self.level))
        return round(2 * 8 * out[0].numel() * saved)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        resampled = [resample(x) for resample, x in zip(self.resample, levels, strict=True)]
        return self.output(weighted_sum(self._enlarged(resampled), self.weights(resampled).split(1, 1)))


@MODELS.register_module()
class ASFF4(nn.Module):
    """Follows any four-level neck and keeps its shapes."""

    def __init__(self, in_channels: Sequence[int], widen_factor: float = 1.0) -> None:
        super().__init__()
        if len(in_channels) != 4:
            raise InputError(f"ASFF4 needs four levels, but in_channels is {list(in_channels)}.")
        channels = [make_divisible(width, widen_factor) for width in in_channels]
        self.levels = nn.ModuleList(FusedLevel(channels, level) for level in range(4))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(level(inputs) for level in self.levels)
