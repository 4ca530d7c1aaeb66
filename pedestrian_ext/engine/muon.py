"""Muon (Jordan et al., 2024) for kernels and matrices, with AdamW for the other parameters."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from mmyolo.registry import OPTIMIZERS
from torch import Tensor
from torch.optim.adamw import adamw

from pedestrian_ext.precision import fastest_precision

# Five rounds of this polynomial take any singular value from 0.003 to 1 to between 0.68 and 1.21.
QUINTIC = 3.4445, -4.7750, 2.0315
ADAM_SIZE = 0.2  # the usual root mean square of AdamW's update (Liu et al., 2025)
NARROWEST = 8  # A thinner matrix, such as one class's output layer, is no different from a vector.


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of matrices with their singular values brought near to 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.bfloat16() if fastest_precision(x.device.type) == "bf16" else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=QUINTIC[1], alpha=QUINTIC[2]), x, beta=QUINTIC[0]
        )
    return x


@OPTIMIZERS.register_module()
class OrthogonalAdamW(torch.optim.Optimizer):
    """Steps each kernel along its orthogonalised Nesterov momentum, so that rare directions learn as fast as
    common ones. That step is given the size of AdamW's, so one ``lr`` serves both.

    PyTorch's own Muon takes neither convolutions nor biases.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float = 0.005,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.05,
        eps: float = 1e-8,
    ) -> None:
        if not (lr >= 0 and weight_decay >= 0 and len(betas) == 2 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError(
                "lr and weight_decay must be 0 or more, and betas two numbers from 0 to below 1."
            )
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay, "eps": eps})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape: dict[Any, list[Tensor]] = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    is_matrix = parameter.dim() > 1 and min(len(parameter), parameter[0].numel()) >= NARROWEST
                    by_shape[parameter.shape if is_matrix else None].append(parameter)
            for shape, parameters in by_shape.items():
                (self._muon if shape else self._adamw)(parameters, group)

    def _kept(self, name: str, parameters: list[Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = (
                    torch.zeros(()) if name == "step" else torch.zeros_like(parameter)
                )
        return [self.state[parameter][name] for parameter in parameters]

    def _muon(self, parameters: list[Any], group: dict) -> None:
        """Kernels of one shape share their matrix products."""
        gradients, momenta = [x.grad for x in parameters], self._kept("exp_avg", parameters)
        torch._foreach_lerp_(momenta, gradients, 1 - group["betas"][0])
        ahead = torch._foreach_lerp(gradients, momenta, group["betas"][0])
        # With the input channels last, a kernel is a matrix as it lies in memory.
        stacked = torch.stack([x.movedim(1, -1) for x in ahead])
        matrices = stacked.flatten(2)
        steps = orthogonalised(matrices).to(stacked.dtype).reshape(stacked.shape).movedim(-1, 2)
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        rate = group["lr"] * ADAM_SIZE * max(matrices.shape[1:]) ** 0.5
        torch._foreach_add_(parameters, list(steps), alpha=-rate)

    def _adamw(self, parameters: list[Any], group: dict) -> None:
        means, squares, steps = (self._kept(name, parameters) for name in ("exp_avg", "exp_avg_sq", "step"))
        settings = {key: group[key] for key in ("lr", "weight_decay", "eps")}
        settings |= {
            "beta1": group["betas"][0],
            "beta2": group["betas"][1],
            "amsgrad": False,
            "maximize": False,
        }
        adamw(parameters, [x.grad for x in parameters], means, squares, [], steps, foreach=True, **settings)
