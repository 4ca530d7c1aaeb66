"""RFAConv in training on a CPU, with one map of nine times the input's size where the plain form makes six.

A feature is linear in the nine pixels of its field, its *taps*. So its mean and variance follow from theirs,
and the BatchNorm can be folded into the features' kernel before they are made.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from pedestrian_ext.models.layers import kernels
from pedestrian_ext.models.layers.norm import normalised, track
from pedestrian_ext.precision import full_precision, working_dtype


def fused(layer: Any, x: Tensor) -> Tensor:
    norm, project, stride, dtype = layer.norm, layer.project, layer.stride, working_dtype(x)
    batch, channels, *size = x.shape
    height, width = ((side - 1) // stride + 1 for side in size)
    pixels = batch * height * width

    def by_channel(values: Tensor) -> Tensor:
        """From the layer's order of features to (channels, 9, ...)."""
        return values.unflatten(0, (9, -1)).transpose(0, 1)

    with full_precision(x):
        by_pixel = x.permute(0, 2, 3, 1).flatten(0, 2)  # PyTorch transposes a matrix faster than a map.
        planes = F.pad(by_pixel.T.contiguous().view(channels, batch, *size).float(), (1, 1, 1, 1))
        kernel = by_channel(layer.features.weight.flatten(1))
        tap_mean, covariance = _Moments.apply(planes, stride, pixels)
        mean = (kernel * tap_mean[:, None]).sum(2)
        variance = (kernel.double() @ covariance * kernel).sum(2).clamp_min(0)
        track(norm, kernels.array(mean.T.flatten()), kernels.array(variance.T.flatten()), pixels)

        scale = by_channel(norm.weight) * torch.rsqrt(variance + norm.eps)
        bias, logits = by_channel(norm.bias) - mean * scale, by_channel(layer.logits.weight.flatten())
        folded = (part.float().contiguous() for part in (kernel * scale[..., None], bias, logits))
        wide = _Attend.apply(planes, *folded, stride, pixels, dtype)
        mixer = by_channel(project.conv.weight.flatten(1).T).flatten(0, 1)
        out = wide.flatten(0, 1).T @ mixer.to(dtype)
    return normalised(out.view(batch, height, width, -1).permute(0, 3, 1, 2), project.bn, project.act)


class _Moments(torch.autograd.Function):
    """The taps' means (channels, 9) and covariances (channels, 9, 9), in float64."""

    @staticmethod
    def forward(ctx: Any, planes: Tensor, stride: int, pixels: int) -> tuple[Tensor, Tensor]:
        sums = torch.zeros(len(planes), 9, 10, dtype=torch.float64)
        # Products around zero would lose the variance of a channel whose mean is large.
        centre = planes[..., 1:-1, 1:-1].mean((1, 2, 3), keepdim=True)
        kernels.loops("rfa").moments(kernels.array(planes - centre), sums.numpy(), stride)
        products, offset = sums[..., :9] / pixels, sums[..., 9] / pixels
        mean = offset + centre.view(-1, 1)
        ctx.save_for_backward(planes, mean)
        ctx.stride, ctx.pixels = stride, pixels
        return mean, products - offset[:, :, None] * offset[:, None]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_mean: Tensor, d_covariance: Tensor) -> tuple[Tensor | None, ...]:
        planes, mean = ctx.saved_tensors
        matrix = (d_covariance + d_covariance.mT) / ctx.pixels
        bias = d_mean / ctx.pixels - (matrix * mean[:, None]).sum(2)
        d_planes = torch.zeros_like(planes)
        parts = planes, matrix.float().contiguous(), bias.float().contiguous(), d_planes
        kernels.loops("rfa").moments_gradient(*map(kernels.array, parts), ctx.stride)
        return d_planes, None, None


class _Attend(torch.autograd.Function):
    """The weighted features, as (channels, 9, pixels). The backward pass works them out again."""

    @staticmethod
    def forward(
        ctx: Any,
        planes: Tensor,
        kernel: Tensor,
        bias: Tensor,
        logits: Tensor,
        stride: int,
        pixels: int,
        dtype: torch.dtype,
    ) -> Tensor:
        parts, ctx.stride = (planes, kernel, bias, logits), stride
        ctx.save_for_backward(*parts)
        wide = torch.empty(len(planes), 9, pixels, dtype=dtype)
        kernels.loops("rfa").attend(*map(kernels.array, (*parts, wide)), ctx.stride)
        return wide

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_wide: Tensor) -> tuple[Tensor | None, ...]:
        parts = ctx.saved_tensors
        d_planes, sums = torch.zeros_like(parts[0]), torch.zeros(len(d_wide), 9, 11, dtype=torch.float64)
        kernels.loops("rfa").attend_gradient(
            *map(kernels.array, (*parts, d_wide.contiguous(), d_planes, sums)), ctx.stride
        )
        d_kernel, d_bias, d_logits = sums[..., :9], sums[..., 9], sums[..., 10]
        return d_planes, d_kernel, d_bias, d_logits, None, None, None
