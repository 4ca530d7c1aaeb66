"""A modulated deformable 3x3 convolution that is fast, and needs no compiled mmcv."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor
from torch.autograd.function import once_differentiable

from pedestrian_ext.models.layers import gpu_kernels, kernels
from pedestrian_ext.precision import full_precision, widened, working_dtype

# Output pixels handled at a time. Their samples, nine times the size of the output, then stay in cache.
CHUNK = 4096


def deform_conv3x3(x: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """Equals ``torchvision.ops.deform_conv2d`` with padding 1 and no bias.

    ``offset`` is (batch, 18, h, w), holding (dy, dx) for each tap, and ``mask`` is (batch, 9, h, w).
    """
    if torch.jit.is_tracing():
        return by_grid_sample(x, offset, mask, weight, stride)
    dtype, size = working_dtype(x), [(side - 1) // stride + 1 for side in x.shape[2:]]
    fits = len(x) and [*offset.shape, *mask.shape] == [len(x), 18, *size, len(x), 9, *size]
    with full_precision(x):
        offset, mask = widened(offset), widened(mask)
        # Numba has no float16, and neither it nor Triton checks shapes.
        on_gpu = gpu_kernels.serve(x) and offset.numel() < 2**31
        if not (fits and (on_gpu or (x.is_cpu and dtype != torch.float16))) or torch.compiler.is_compiling():
            out = torchvision.ops.deform_conv2d(widened(x), offset, weight, None, stride, 1, mask=mask)
            return out.to(dtype)
        maps = [part.permute(0, 2, 3, 1).contiguous() for part in (x.to(dtype), offset, mask)]
        kernel = weight.permute(2, 3, 1, 0).flatten(0, 2).to(dtype)
        return (_OnGpu if on_gpu else _SampleAndMultiply).apply(*maps, kernel, stride).permute(0, 3, 1, 2)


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


def _bands(mask: Tensor) -> Iterator[slice]:
    """Output rows to take from all images at once."""
    batch, rows, columns, _ = mask.shape
    step = -(-CHUNK // (batch * columns))
    return (slice(top, top + step) for top in range(0, rows, step))


def _samples(padded: Tensor, offset: Tensor, mask: Tensor, top: int, stride: int) -> Tensor:
    """The bilinear reads of the output rows from ``top`` on, each a weighted bag of four pixels."""
    (batch, height, width, _), taps = padded.shape, torch.arange(9)
    y = offset[..., 0::2] + (torch.arange(top, top + mask.shape[1]).view(-1, 1, 1) * stride + taps // 3)
    x = offset[..., 1::2] + (torch.arange(mask.shape[2]).view(-1, 1) * stride + taps % 3)
    # What lies outside moves onto the border of zeros. So does a NaN, which would index anywhere.
    y, x = y.nan_to_num_(0).clamp_(0, height - 2), x.nan_to_num_(0).clamp_(0, width - 2)
    origins = torch.arange(batch, dtype=torch.int32).view(-1, 1, 1, 1) * (height * width)
    first = y.int() * width + x.int() + origins
    pixels = torch.stack([first, first + 1, first + width, first + (width + 1)], -1).view(-1, 4)
    lower, right = y.frac_() * mask, x.frac_()
    upper = mask - lower
    weights = torch.stack([upper - upper * right, upper * right, lower - lower * right, lower * right], -1)
    weights = weights.view(-1, 4).to(padded.dtype)
    return F.embedding_bag(pixels, padded.flatten(0, 2), mode="sum", per_sample_weights=weights)


class _SampleAndMultiply(torch.autograd.Function):
    """Maps have their channels last. Samples are read again in the backward pass, which is cheaper than
    keeping them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, mask: Tensor, kernel: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, offset, mask, kernel)
        ctx.stride = stride
        # A border of zeros, one pixel before and two after, holds all four corners of any sample.
        padded, out = F.pad(x, (0, 0, 1, 2, 1, 2)), x.new_empty(*mask.shape[:3], kernel.shape[1])
        for rows in _bands(mask):
            samples = _samples(padded, offset[:, rows], mask[:, rows], rows.start, stride)
            out[:, rows] = samples.view(*mask[:, rows].shape[:3], -1) @ kernel
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, offset, mask, kernel = ctx.saved_tensors
        grads = [torch.zeros_like(part, dtype=mask.dtype) for part in (x, offset, mask)]
        grad_kernel = torch.zeros_like(widened(kernel))
        for rows in _bands(mask):
            above = grad_out[:, rows].contiguous()
            samples = above @ kernel.T
            kernels.loops("deform").spread(
                *map(kernels.array, (x, offset, mask, samples, *grads)), ctx.stride, rows.start
            )
            grad_kernel += samples.flatten(0, 2).T @ above.flatten(0, 2)
        return *grads, grad_kernel, None


class _OnGpu(torch.autograd.Function):
    """The same, with all rows at once."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offset: Tensor, mask: Tensor, kernel: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, offset, mask, kernel)
        ctx.stride = stride
        samples = x.new_empty(*mask.shape[:3], len(kernel))
        gpu_kernels.load("deform").read(x, offset, mask, samples, stride)
        return samples @ kernel

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        x, offset, mask, kernel = ctx.saved_tensors
        grads = torch.zeros_like(x, dtype=mask.dtype), torch.empty_like(offset), torch.empty_like(mask)
        above = grad_out.flatten(0, 2)
        samples = above @ kernel.T
        gpu_kernels.load("deform").read(x, offset, mask, samples, ctx.stride, *grads)
        return *grads, samples.T @ above, None
