"""The moving average of a model's weights, which is what gets scored and saved."""

import copy
import math

import torch
from torch import Tensor, nn

from pedestrian_ext.errors import InputError


class WeightAverage:
    """After n optimiser steps the decay is ``decay * (1 - exp(-n / ramp))``. Buffers are averaged too."""

    def __init__(self, source: nn.Module, decay: float = 0.9999, ramp: float = 2000) -> None:
        if not (0 <= decay < 1 and ramp >= 0):
            raise InputError(
                f"ema.decay must be from 0 to below 1, and ema.ramp 0 or more, not {decay} and {ramp}."
            )
        self.decay, self.ramp, self.steps = decay, ramp, 0
        self.model = copy.deepcopy(source).eval().requires_grad_(False)
        self._latest, self._averaged = _floats(source), _floats(self.model)

    @torch.no_grad()
    def update(self) -> None:
        self.steps += 1
        decay = self.decay * (1 - math.exp(-self.steps / self.ramp) if self.ramp else 1)
        torch._foreach_lerp_(self._averaged, self._latest, 1 - decay)


def _floats(model: nn.Module) -> list[Tensor]:
    """Each tensor once, although layers that share one each list it."""
    tensors = dict.fromkeys(model.state_dict(keep_vars=True).values())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
