"""A model's size and cost."""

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

    reshaped = [module for module in model.modules() if hasattr(module, "flops_correction")]
    hooks = [module.register_forward_hook(correct) for module in reshaped]
    was_training = model.training
    try:
        with FlopCounterMode(display=False) as counter:
            model.eval()(next(model.parameters()).new_zeros(1, 3, img_size, img_size))
    finally:
        model.train(was_training)
        for hook in hooks:
            hook.remove()
    return (counter.get_total_flops() + sum(corrections)) / 1e9
