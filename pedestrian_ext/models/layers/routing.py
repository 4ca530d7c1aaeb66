"""Joining and enlarging maps, with backward passes that suit the channels-last layout."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def joined(maps: Sequence[Tensor]) -> Tensor:
    """``torch.cat(maps, 1)``."""
    return _Join.apply(*maps) if torch.is_grad_enabled() else torch.cat(list(maps), 1)


def doubled(x: Tensor) -> Tensor:
    """Nearest upsampling by 2."""
    return _Double.apply(x) if torch.is_grad_enabled() else F.interpolate(x, scale_factor=2.0)


def packed(x: Tensor) -> Tensor:
    """A slice of a map's channels as a map of its own. Adding to a narrow slice is ten times slower."""
    return x.contiguous(memory_format=torch.channels_last if x.stride(1) == 1 else torch.contiguous_format)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *maps: Tensor) -> Tensor:
        ctx.widths = [x.shape[1] for x in maps]
        return torch.cat(maps, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(packed(part) for part in gradient.split(ctx.widths, 1))


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, x: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):  # It would widen the map to float32.
            return F.interpolate(x, scale_factor=2.0)

    @staticmethod
    def backward(_ctx: Any, gradient: Tensor) -> Tensor:
        rows = gradient[:, :, ::2] + gradient[:, :, 1::2]
        return rows[..., ::2] + rows[..., 1::2]
