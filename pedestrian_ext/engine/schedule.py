"""The recipe's learning rate, momentum and gradient summing, as functions of the step alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from pedestrian_ext.engine.optimiser import BIASES
from pedestrian_ext.errors import InputError


@dataclass
class WarmupLinearSchedule(Hook):
    """Warms up batch by batch to the configured rate, then lowers it linearly, epoch by epoch.

    Warm-up takes no more than a third of the run, and the decay starts where it ends, so that a short run
    reaches its rate too. At each share of the run in ``drop_at``, the rate also falls tenfold. ``lr_factor``
    scales it throughout, so that one setting suits every optimiser.
    """

    warmup_epochs: float = 3
    min_warmup_batches: int = 100
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1
    final_lr_factor: float = 0.01
    drop_at: Sequence[float] = ()
    lr_factor: float = 1.0

    def __post_init__(self) -> None:
        given: Any = self.drop_at
        self.drop_at = given if isinstance(given, list | tuple) else [given]
        numbers = [item for item in vars(self).items() if item[0] != "drop_at"]
        for name, value in numbers + [("drop_at", share) for share in self.drop_at]:
            if not isinstance(value, int | float) or value < 0:
                raise InputError(f"schedule.{name} must be a number of 0 or more, not {value!r}.")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        wrapper, batches = runner.optim_wrapper, runner.max_iters // runner.max_epochs
        wanted = (
            max(round(self.warmup_epochs * batches), self.min_warmup_batches) if self.warmup_epochs else 0
        )
        warmup = min(wanted, runner.max_iters // 3)
        warmth = min(runner.iter / warmup, 1) if warmup else 1
        peak_epoch = warmup // batches
        decay = max(runner.epoch - peak_epoch, 0) / (runner.max_epochs - peak_epoch)
        drops = sum(runner.epoch >= share * runner.max_epochs - 1e-9 for share in self.drop_at)
        factor = self.lr_factor * 0.1**drops * (1 - decay * (1 - self.final_lr_factor))

        def warmed(start: float, end: float) -> float:
            return start + (end - start) * warmth

        for index, group in enumerate(wrapper.optimizer.param_groups):
            rate = group.setdefault("initial_lr", group["lr"]) * factor
            is_bias = index == BIASES and len(wrapper.optimizer.param_groups) == BIASES + 1
            # A rate of 0.1 suits SGD, and would wreck the biases under Adam.
            group["lr"] = warmed(self.warmup_bias_lr if is_bias and "momentum" in group else 0, rate)
            if "momentum" in group:
                momentum = group.setdefault("initial_momentum", group["momentum"])
                group["momentum"] = warmed(min(self.warmup_momentum, momentum), momentum)
        wrapper.count = round(warmed(1, wrapper.full_count))
