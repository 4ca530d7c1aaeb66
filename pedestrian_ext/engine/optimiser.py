"""The recipe's optimiser: every parameter trains, and gradients are summed to a nominal batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from mmyolo.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError

BIASES = 2  # the index of their group, as MMYOLO's scheduler hook expects it
FUSABLE = ("SGD", "Adam", "AdamW")  # One kernel does their step, and skips it without asking the host.


def batches_per_step(total_batch_size: int, nominal_batch_size: int) -> int:
    return max(round(nominal_batch_size / total_batch_size), 1)


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class EveryParameterConstructor:
    """Three groups: kernels and matrices with weight decay, other weights without, and biases without.

    MMYOLO's constructor leaves out any parameter that is not called ``weight`` or ``bias``.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        if paramwise_cfg:
            raise InputError(
                "For paramwise_cfg, set optim_wrapper.constructor=DefaultOptimWrapperConstructor."
            )
        self.cfg = {"type": "OptimWrapper", **optim_wrapper_cfg}

    def __call__(self, model: nn.Module) -> OptimWrapper:
        tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
        groups: list[dict] = [{"params": []}, *({"params": [], "weight_decay": 0.0} for _ in range(2))]
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                is_matrix = parameter.dim() > 1 and (name.endswith("weight") or parameter.squeeze().dim() > 1)
                undecayed = not is_matrix or parameter in tables
                groups[BIASES if name.endswith("bias") else int(undecayed)]["params"].append(parameter)
        given = self.cfg["optimizer"]
        fused = {"fused": True} if given["type"] in FUSABLE and "foreach" not in given else {}
        optimizer = OPTIMIZERS.build({**fused, **given, "params": groups})
        return OPTIM_WRAPPERS.build({**self.cfg, "optimizer": optimizer})


@OPTIM_WRAPPERS.register_module()
class SummingOptimWrapper(OptimWrapper):
    """Runs the model in mixed precision, and sums gradients until ``nominal_batch_size`` images are seen.

    MMEngine's accumulation averages instead, which would divide the recipe's learning rate.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, clip_grad: dict | None = None, nominal_batch_size: int = 64
    ) -> None:
        super().__init__(optimizer, clip_grad=clip_grad)
        if nominal_batch_size < 1:
            raise InputError(
                f"optim_wrapper.nominal_batch_size must be at least 1, not {nominal_batch_size}."
            )
        self.nominal_batch_size = nominal_batch_size
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.device = self.parameters[0].device.type
        self.dtype = torch.float32
        self.scaler = torch.amp.GradScaler(self.device, enabled=False)
        self.full_count = 1  # batches per step, once warm-up is over
        self.count = 1  # batches per step now
        self.pending = 0  # batches since the last step
        self.ends_epoch = False

    def configure(self, total_batch_size: int, precision: str) -> None:
        self.count = self.full_count = batches_per_step(total_batch_size, self.nominal_batch_size)
        self.images_per_step = total_batch_size * self.full_count
        for group in self.optimizer.param_groups:  # Decay keeps its strength per image.
            if group.get("weight_decay"):
                group["weight_decay"] *= self.images_per_step / self.nominal_batch_size
            # Fused SGD leaves a new buffer unset if float16 overflows at the first step, as it often does.
            if group.get("fused") and group.get("momentum") and not group["dampening"]:
                for parameter in group["params"]:
                    self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
        self.scaler = torch.amp.GradScaler(self.device, enabled=precision == "fp16")

    def should_sync(self) -> bool:
        # Nothing is left pending at the end of an epoch, so a checkpoint need hold no gradients.
        return self.ends_epoch or self.pending + 1 >= self.count

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        mixed = self.dtype != torch.float32
        with super().optim_context(model), torch.autocast(self.device, self.dtype if mixed else None, mixed):
            yield

    def update_params(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        if not self.should_sync():
            self.pending += 1
            return
        self.scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self.clip_func(self.parameters, **self.clip_grad_kwargs)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=self.device == "cpu")  # A CUDA graph adds to them in place.
        self.pending = 0

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if scaler := state_dict.pop("scaler"):
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state_dict)
        # Fused optimisers take it for granted that a parameter and its state share a memory layout.
        for parameter, state in self.optimizer.state.items():
            for name, value in state.items():
                if isinstance(value, Tensor) and value.dim() > 1 and value.shape == parameter.shape:
                    state[name] = torch.empty_like(parameter).copy_(value)
