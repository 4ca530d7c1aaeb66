"""A modulated deformable 3x3 convolution that is fast on the CPU."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from pedestrian_ext.precision import full_precision, widened, working_dtype

# Output pixels handled at a time. Their samples, nine times the size of the output, then stay in cache.
CHUNK = 4096


def deform_conv3x3(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """Equals ``torchvision.ops.deform_conv2d`` with padding 1 and no bias.

    ``offset`` is (batch, 18, h, w), holding (dy, dx) for each tap, and ``mask`` is (batch, 9, h, w).
    """
    if torch.jit.is_tracing():
        return by_grid_sample(x, offset, mask, weight, stride)
    dtype = working_dtype(x)
    with full_precision(x):
        offset, mask = widened(offset), widened(mask)
        if x.device.type != "cpu":
            out = torchvision.ops.deform_conv2d(widened(x), offset, weight, None, stride, 1, mask=mask)
            return out.to(dtype)
        # A border of zeros, one pixel before and two after, holds all four corners of any sample.
        padded = F.pad(x.permute(0, 2, 3, 1).to(dtype), (0, 0, 1, 2, 1, 2))
        y, x = _sample_points(offset, x.shape[2:], stride)
        kernel = weight.permute(2, 3, 1, 0).flatten(0, 2).to(dtype)
        out = _SampleAndMultiply.apply(padded, y, x, mask.permute(0, 2, 3, 1).contiguous(), kernel)
        return out.permute(0, 3, 1, 2)


def by_grid_sample(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """The same from standard operators, for export: all nine taps are sampled at once, then mixed 1x1."""
    batch, _, rows, columns = mask.shape
    taps = torch.arange(9).view(9, 1, 1)
    ys = offset[:, 0::2] + (torch.arange(rows).view(-1, 1) * stride + taps // 3 - 1).to(x.dtype)
    xs = offset[:, 1::2] + (torch.arange(columns) * stride + taps % 3 - 1).to(x.dtype)
    points = [((2 * p + 1) / side - 1).flatten(2) for p, side in ((xs, x.shape[3]), (ys, x.shape[2]))]
    samples = F.grid_sample(x, torch.stack(points, 3), align_corners=False) * mask.flatten(2).unsqueeze(1)
    kernel = weight.flatten(1)[..., None, None]
    return F.conv2d(samples.reshape(batch, int(kernel.shape[1]), rows, columns), kernel)


def _sample_points(offset: Tensor, size: torch.Size, stride: int) -> tuple[Tensor, Tensor]:
    """Where each tap reads the padded map: y and x, each (batch, h, w, 9)."""
    dy, dx = offset.permute(0, 2, 3, 1).unflatten(-1, (9, 2)).unbind(-1)
    taps = torch.arange(9)
    rows = torch.arange(dy.shape[1]).view(-1, 1, 1) * stride + taps // 3
    columns = torch.arange(dy.shape[2]).view(-1, 1) * stride + taps % 3
    return _within(dy + rows, size[0] + 1), _within(dx + columns, size[1] + 1)


def _within(coordinates: Tensor, last: int) -> Tensor:
    """Moves what lies outside onto the border of zeros. Unlike ``clamp``, this also moves a NaN, which would
    index anywhere, and keeps the gradient at exactly 0, where the top and left taps start."""
    return coordinates.where((coordinates >= 0) & (coordinates <= last), last).contiguous()


class _Taps:
    """The bilinear reads of some output pixels, as weighted bags of rows of the flattened map."""

    def __init__(self, y: Tensor, x: Tensor, mask: Tensor, origin: Tensor, row_length: int) -> None:
        top, left = y.floor(), x.floor()
        self.down, self.right, self.mask = y - top, x - left, mask
        self.corners = (0, 1, row_length, row_length + 1)
        self.first = top.int() * row_length + left.int() + origin
        self.rows = torch.stack([self.first + corner for corner in self.corners], -1).view(-1, 4)
        lower = self.down * mask
        upper = mask - lower
        upper_right, lower_right = upper * self.right, lower * self.right
        self.weights = torch.stack([upper - upper_right, upper_right, lower - lower_right, lower_right], -1)
        self.weights = self.weights.view(-1, 4)

    def read(self, table: Tensor) -> Tensor:
        return F.embedding_bag(self.rows, table, mode="sum", per_sample_weights=self.weights.to(table.dtype))

    def spread(self, grad_samples: Tensor, grad_table: Tensor) -> None:
        """Adds the transpose of ``read``. Sorted by target row, it is a bag sum too, not a scatter."""
        first, order = self.first.view(-1).sort()
        low = int(first[0])
        counts = torch.bincount(first - low)
        starts = counts.cumsum(0) - counts
        weights = self.weights.index_select(0, order).T.to(grad_samples.dtype).contiguous()
        for corner, weight in zip(self.corners, weights, strict=True):
            grad_table[low + corner : low + corner + len(counts)] += F.embedding_bag(
                order, grad_samples, starts, mode="sum", per_sample_weights=weight
            )

    def point_gradients(self, grad_samples: Tensor, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of y, x and the mask."""
        with torch.enable_grad():
            weights = self.weights.detach().requires_grad_()
            samples = F.embedding_bag(self.rows, table, mode="sum", per_sample_weights=weights)
        dots = torch.autograd.grad(samples, weights, grad_samples)[0]
        a, b, c, d = dots.T.contiguous().view(4, *self.mask.shape)
        upper, lower = a.lerp(b, self.right), c.lerp(d, self.right)
        return (
            (lower - upper) * self.mask,
            (b - a).lerp(d - c, self.down) * self.mask,
            upper.lerp(lower, self.down),
        )


def _chunks(padded: Tensor, y: Tensor, x: Tensor, mask: Tensor) -> Iterator[tuple[slice, _Taps]]:
    batch, height, width, _ = padded.shape
    origins = torch.arange(batch, dtype=torch.int32).repeat_interleave(y[0].numel() // 9) * height * width
    y, x, mask = y.view(-1, 9), x.view(-1, 9), mask.view(-1, 9)
    for start in range(0, len(y), CHUNK):
        part = slice(start, start + CHUNK)
        yield part, _Taps(y[part], x[part], mask[part], origins[part, None], width)


class _SampleAndMultiply(torch.autograd.Function):
    """Samples are read again in the backward pass, which is cheaper than keeping them."""

    @staticmethod
    def forward(ctx: Any, padded: Tensor, y: Tensor, x: Tensor, mask: Tensor, kernel: Tensor) -> Tensor:
        ctx.save_for_backward(padded, y, x, mask, kernel)
        table = padded.flatten(0, 2)
        out = padded.new_empty(*y.shape[:3], kernel.shape[1])
        for part, taps in _chunks(padded, y, x, mask):
            torch.mm(taps.read(table).view(-1, len(kernel)), kernel, out=out.flatten(0, 2)[part])
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, ...]:
        padded, y, x, mask, kernel = (saved.detach() for saved in ctx.saved_tensors)
        table, grad_out = padded.flatten(0, 2), grad_out.flatten(0, 2)
        wide_table = widened(table)
        grad_table, grad_kernel = torch.zeros_like(wide_table), torch.zeros_like(widened(kernel))
        grad_points = y.new_empty(3, len(grad_out), 9)
        for part, taps in _chunks(padded, y, x, mask):
            grad_kernel += taps.read(table).view(-1, len(kernel)).T @ grad_out[part]
            grad_samples = widened(grad_out[part] @ kernel.T).view(-1, table.shape[1])
            taps.spread(grad_samples, grad_table)
            grad_points[:, part] = torch.stack(taps.point_gradients(grad_samples, wide_table))
        return grad_table.view_as(padded), *grad_points.view(3, *y.shape), grad_kernel
