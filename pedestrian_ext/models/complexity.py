"""A model's size and cost."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode


def count_parameters(model: nn.Module) -> int:
    """Learnable values, frozen ones included, before BatchNorm is folded."""
    return sum(parameter.numel() for parameter in model.parameters())


@torch.no_grad()
def count_gflops(model: nn.Module, img_size: int) -> float:
    """Twice the multiply-adds of convolutions, linear layers and attention products, for one square image.

    A layer that we run in another form than the published one is counted as published.
    """
    corrections = []

    def correct(module: Any, _inputs: tuple, out: Tensor) -> None:
        corrections.append(module.flops_correction(out))

    # A copy on the CPU, since the counter does not know all of a GPU's operations.
    model = copy.deepcopy(model).cpu().eval()
    for module in model.modules():
        if hasattr(module, "flops_correction"):
            module.register_forward_hook(correct)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, img_size, img_size))
    return (counter.get_total_flops() + sum(corrections)) / 1e9
