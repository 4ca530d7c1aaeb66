"""BatchNorm and its activation as one step, which on a CPU halves their time and the maps that they keep."""

import functools
from types import ModuleType
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pedestrian_ext.files import cache_dir


def normalised(x: Tensor, norm: nn.Module, activation: nn.Module) -> Tensor:
    """``activation(norm(x))``."""
    if (
        type(norm) is nn.BatchNorm2d
        and norm.training
        and x.is_cpu
        and x.dtype in (torch.float32, torch.bfloat16)
        and norm.affine
        and norm.weight.dtype == torch.float32
        and norm.track_running_stats
        and norm.momentum is not None
        and x.numel() > x.shape[1]  # PyTorch refuses a single value, and says why.
        and x.is_contiguous(memory_format=torch.channels_last)
        and not (has_hooks(norm) or has_hooks(activation))
        and (slope := _slope(activation)) is not None
    ):
        return _Fused.apply(x, norm.weight, norm.bias, norm, slope)
    return activation(norm(x))


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def _slope(activation: nn.Module) -> float | None:
    if type(activation) is nn.LeakyReLU and activation.negative_slope >= 0:
        return float(activation.negative_slope)
    return {nn.SiLU: _kernels(torch.get_num_threads()).SILU, nn.ReLU: 0.0, nn.Identity: 1.0}.get(
        type(activation)
    )


@functools.lru_cache(1)
def _kernels(threads: int) -> ModuleType:
    """Numba is imported only here, since nothing else should wait for it."""
    import numba

    # Its own choices are the package's folder and the home folder, and neither need be writable.
    config: Any = numba.config
    config.CACHE_DIR = config.CACHE_DIR or str(cache_dir("kernels"))
    from pedestrian_ext.models.layers import norm_kernels

    numba.set_num_threads(min(threads, config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # The two share OpenMP, and Numba's start sets it to all cores.
    return norm_kernels


def _flat(x: Tensor) -> NDArray:
    x = x.detach()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy().transpose(0, 2, 3, 1).ravel()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, slope: float) -> Tensor:
        y, affine = torch.empty_like(x), (weight.detach().numpy(), bias.detach().numpy())
        mean, variance = _kernels(torch.get_num_threads()).forward(
            _flat(x), *affine, norm.eps, slope, _flat(y)
        )
        pixels = x.numel() // len(mean)
        for running, now in (norm.running_mean, mean), (norm.running_var, variance * (pixels / (pixels - 1))):
            running = running.numpy()
            running += norm.momentum * (now - running)
        norm.num_batches_tracked.add_(1)
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = mean, variance, norm.eps, slope
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        dy, dx = dy.contiguous(memory_format=torch.channels_last), torch.empty_like(x)
        affine = weight.detach().numpy(), bias.detach().numpy()
        gradients = _kernels(torch.get_num_threads()).backward(
            _flat(x), _flat(dy), *affine, *ctx.rest, _flat(dx)
        )
        return dx, torch.from_numpy(gradients[0]), torch.from_numpy(gradients[1]), None, None
