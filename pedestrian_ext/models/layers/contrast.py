"""Local contrast normalisation, which undoes most of what fog, shade and exposure do to an image."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pedestrian_ext.precision import full_precision, widened


class LocalContrast(nn.Module):
    """Takes away the mean of the 48 pixels around each one, and divides by their mean deviation.

    Fog scales a patch's light and adds its own, and so drops out. ``floor`` keeps the noise of a flat patch
    from being blown up. Sides must be multiples of 16.
    """

    def __init__(self, floor: float = 0.02) -> None:
        super().__init__()
        self.floor = floor

    def forward(self, images: Tensor) -> Tensor:
        with full_precision(images):
            # Both figures are smooth, so a sixteenth of the pixels give them.
            sample = widened(images[..., 1::4, 1::4]).contiguous()
            mean = _around(sample)
            gain = 1 / (_around((sample - mean).abs().mean(1, keepdim=True)) + self.floor)
            # Four rows share one. Runtimes pad a map that is enlarged in full to 16 channels, which is slow.
            mean, gain = (_as_rows(x, images.dtype) for x in (mean, gain.expand_as(mean)))
            return ((images.unflatten(2, (-1, 4)) - mean) * gain).flatten(2, 3)


def _around(x: Tensor) -> Tensor:
    cells = F.avg_pool2d(F.avg_pool2d(x, 4), 3, 1, 1, count_include_pad=False)
    return F.interpolate(cells, scale_factor=4.0, mode="bilinear")


def _as_rows(x: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, 3, h, w) -> (batch, 3, h, 1, 4 w)"""
    return F.interpolate(x.to(dtype, memory_format=torch.channels_last), scale_factor=(1.0, 4.0)).unsqueeze(3)
