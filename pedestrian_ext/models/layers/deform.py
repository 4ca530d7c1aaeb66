"""A modulated deformable 3x3 convolution that is fast on the CPU."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torch.autograd.function import once_differentiable

from pedestrian_ext.models.layers import kernels
from pedestrian_ext.precision import full_precision, widened, working_dtype

# Output pixels handled at a time. Their samples, nine times the size of the output, then stay in cache.
CHUNK = 2048


def deform_conv3x3(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """Equals ``torchvision.ops.deform_conv2d`` with padding 1 and no bias.

    ``offset`` is (batch, 18, h, w), holding (dy, dx) for each tap, and ``mask`` is (batch, 9, h, w).
    """
    if torch.jit.is_tracing():
        return by_grid_sample(x, offset, mask, weight, stride)
    dtype = working_dtype(x)
    with full_precision(x):
        offset, mask = widened(offset), widened(mask)
        if not x.is_cpu or dtype == torch.float16:  # Numba has no float16.
            out = torchvision.ops.deform_conv2d(widened(x), offset, weight, None, stride, 1, mask=mask)
            return out.to(dtype)
        maps = [part.permute(0, 2, 3, 1).contiguous() for part in (x.to(dtype), offset, mask)]
        kernel = weight.permute(2, 3, 1, 0).flatten(0, 2).to(dtype)
        return _SampleAndMultiply.apply(*maps, kernel, stride).permute(0, 3, 1, 2)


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


def _bands(x: Tensor, mask: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Output rows to take from all images at once, and room for their samples."""
    batch, rows, columns, _ = mask.shape
    step = -(-CHUNK // (batch * columns))
    for top in range(0, rows, step):
        yield slice(top, top + step), x.new_empty(batch, min(step, rows - top), columns, 9 * x.shape[3])


class _SampleAndMultiply(torch.autograd.Function):
    """Maps have their channels last. Samples are read again in the backward pass, which is cheaper than
    keeping them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, mask: Tensor, kernel: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, offset, mask, kernel)
        ctx.stride = stride
        out = x.new_empty(*mask.shape[:3], kernel.shape[1])
        for rows, samples in _bands(x, mask):
            kernels.load("deform").sample(*map(kernels.array, (x, offset, mask, samples)), stride, rows.start)
            out[:, rows] = samples @ kernel
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, offset, mask, kernel = ctx.saved_tensors
        grads = [torch.zeros_like(part, dtype=mask.dtype) for part in (x, offset, mask)]
        grad_kernel = torch.zeros_like(widened(kernel))
        for rows, samples in _bands(x, mask):
            above, flat = grad_out[:, rows].flatten(0, 2), samples.flatten(0, 2)
            torch.mm(above, kernel.T, out=flat)
            kernels.load("deform").spread(
                *map(kernels.array, (x, offset, mask, samples, *grads)), ctx.stride, rows.start
            )
            grad_kernel += flat.T @ above
        return *grads, grad_kernel, None
