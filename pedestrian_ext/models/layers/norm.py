"""BatchNorm and its activation as one step, which halves their time and the maps that they keep."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pedestrian_ext.models.layers import gpu_kernels, kernels

SILU = -1.0  # as a slope. Any other is that of a leaky ReLU: 0 for ReLU, and 1 for no activation.


def normalised(x: Tensor, norm: nn.Module, activation: nn.Module) -> Tensor:
    """``activation(norm(x))``."""
    if (
        _is_plain(norm)
        and x.numel() > x.shape[1]  # PyTorch refuses a single value, and says why.
        and x.is_contiguous(memory_format=torch.channels_last)
        and not has_hooks(activation)
        and (slope := _slope(activation)) is not None
    ):
        if can_fuse(x, norm):
            return _Fused.apply(x, norm.weight, norm.bias, norm, slope)
        if gpu_kernels.serve(x) and x.shape[1] == norm.num_features and x.shape[1] % 8 == 0:
            return _FusedOnGpu.apply(x, norm.weight, norm.bias, norm, slope)
    return activation(norm(x))


def can_fuse(x: Tensor, norm: nn.Module) -> bool:
    """Whether the CPU's loops can stand in for this norm."""
    return x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and _is_plain(norm)


def _is_plain(norm: nn.Module) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.training
        and norm.affine
        and norm.weight.dtype == torch.float32
        and norm.track_running_stats
        and norm.momentum is not None
        and not has_hooks(norm)
    )


def track(norm: Any, mean: NDArray, variance: NDArray, count: int) -> None:
    """Moves a BatchNorm's running figures towards those of a batch with ``count`` values per channel."""
    for running, now in (norm.running_mean, mean), (norm.running_var, variance * (count / (count - 1))):
        running = running.numpy()
        running += norm.momentum * (now - running)
    norm.num_batches_tracked.add_(1)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def _slope(activation: nn.Module) -> float | None:
    if type(activation) is nn.LeakyReLU and activation.negative_slope >= 0:
        return float(activation.negative_slope)
    return {nn.SiLU: SILU, nn.ReLU: 0.0, nn.Identity: 1.0}.get(type(activation))


def _flat(x: Tensor) -> NDArray:
    return kernels.array(x).transpose(0, 2, 3, 1).ravel()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, slope: float) -> Tensor:
        y, affine = torch.empty_like(x), (weight.detach().numpy(), bias.detach().numpy())
        mean, variance = kernels.loops("norm").forward(_flat(x), *affine, norm.eps, slope, _flat(y))
        track(norm, mean, variance, x.numel() // len(mean))
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = mean, variance, norm.eps, slope
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        dy, dx = dy.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        affine = weight.detach().numpy(), bias.detach().numpy()
        gradients = kernels.loops("norm").backward(_flat(x), _flat(dy), *affine, *ctx.rest, _flat(dx))
        return dx, torch.from_numpy(gradients[0]), torch.from_numpy(gradients[1]), None, None


class _FusedOnGpu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, slope: float) -> Tensor:
        y, figures = gpu_kernels.load("norm").forward(x, norm, slope)
        ctx.save_for_backward(x, weight, bias, figures)
        ctx.slope = slope
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return *gpu_kernels.load("norm").backward(*ctx.saved_tensors, ctx.slope, dy), None, None
