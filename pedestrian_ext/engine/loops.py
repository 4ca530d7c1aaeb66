"""The training and scoring loops."""

import gc
import math
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.dist import all_gather_object
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, set_random_seed
from torch import Tensor
from torch.utils.data import DataLoader

from pedestrian_ext.engine.console import progress_bar
from pedestrian_ext.engine.graphs import recorded
from pedestrian_ext.engine.loaders import on_gpu
from pedestrian_ext.engine.machine import keep_freed_memory
from pedestrian_ext.engine.record import out_of_patience
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.metric import PedestrianMetric

if TYPE_CHECKING:
    from pedestrian_ext.engine.runner import PedestrianRunner

READ_LOSSES_EVERY = 0.5  # seconds. Reading a value makes the host wait for the GPU.


class TrainLoop(EpochBasedTrainLoop):
    """Everything random follows from the seed and the epoch, and the checkpoint is written after
    validation, so a resumed run is the run that was never stopped."""

    runner: PedestrianRunner
    waited: float  # the seconds of this epoch spent waiting for data

    def run(self) -> torch.nn.Module:
        runner = self.runner
        gc.collect()  # An earlier run's CUDA objects must not be freed in a recording or in a forked worker.
        keep_freed_memory()
        runner.call_hook("before_train")
        cfg = runner.cfg
        self.aside = torch.cuda.Stream() if runner.device == "cuda" else None
        # A launcher's wrapper needs each gradient as it arrives, and a user's hook may change the model.
        alone = not (runner.distributed or cfg.custom_hooks)
        shape = min(cfg.batch_size, len(self.dataloader.dataset)), 3, cfg.img_size, cfg.img_size
        with (
            recorded(runner.bare_model, shape, runner.optim_wrapper.dtype, wanted=alone),
            closing(self._all_batches()) as self.batches,
            progress_bar(self.max_iters, self.iter) as self.bar,
        ):
            while self.epoch < self.max_epochs and not (self.stop_training or out_of_patience(runner.record)):
                entry = self.run_epoch()
                if self.epoch % self.val_interval == 0 or self.epoch == self.max_epochs:
                    started = time.perf_counter()
                    runner.share_statistics()
                    entry["val"] = runner.val_loop.run()
                    entry["val_seconds"] = time.perf_counter() - started
                runner.end_epoch(entry)
        runner.call_hook("after_train")
        return runner.model

    def continue_after(self, epoch: int) -> None:
        self._epoch, self._iter = epoch, epoch * len(self.dataloader)

    def run_epoch(self) -> dict[str, Any]:
        """Trains one epoch, and returns its entry for the run's history."""
        runner, wrapper = self.runner, self.runner.optim_wrapper
        started = last_read = time.perf_counter()
        set_random_seed(int(np.random.default_rng([runner.seed, self.epoch, runner.rank]).integers(2**31)))
        self.bar.set_description(f"Epoch {self.epoch + 1}/{self.max_epochs}")
        runner.message_hub.update_info("epoch", self.epoch)  # YOLOv6 chooses its assigner by it.
        runner.call_hook("before_train_epoch")
        runner.model.train()
        totals: Counter[str] = Counter()
        unread = []
        for index, batch in enumerate(self._timed_batches()):
            wrapper.ends_epoch = index == len(self.dataloader) - 1
            runner.call_hook("before_train_iter", batch_idx=index, data_batch=batch)
            losses = runner.model.train_step(batch, optim_wrapper=wrapper)
            if not wrapper.pending:
                runner.average.update()
            runner.call_hook("after_train_iter", batch_idx=index, data_batch=batch, outputs=losses)
            self._iter += 1
            self.bar.update()
            unread.append(({name: value.detach() for name, value in losses.items()}, batch["sources"]))
            if wrapper.ends_epoch or time.perf_counter() - last_read > READ_LOSSES_EVERY:
                for step in unread:
                    totals.update(self._finite(*step))
                unread, last_read = [], time.perf_counter()
        runner.call_hook("after_train_epoch")
        self._epoch += 1

        # The losses are sums over a batch. Per image, they compare across batch sizes.
        images, batches = self.dataloader.sampler.share * runner.world_size, len(self.dataloader)
        shares = all_gather_object(totals)
        means = {
            name: fmean(share[name] for share in shares) / (images if "loss" in name else batches)
            for name in totals
        }
        # Not that of a part that learns more slowly, such as DETR's backbone.
        rate = max(wrapper.optimizer.param_groups, key=lambda g: g.get("initial_lr", g["lr"]))["lr"]
        return {"epoch": self.epoch, "lr": rate, **means, "train_seconds": time.perf_counter() - started}

    def _all_batches(self) -> Generator[dict]:
        """The workers start at the first batch, and end when this is closed."""
        self.dataloader.sampler.epochs = range(self.epoch, self.max_epochs)
        try:
            yield from self.dataloader
        except ConnectionError, EOFError:
            # A dying worker drops its connection first. On the signal that follows, PyTorch raises the cause.
            time.sleep(1)
            raise

    def _timed_batches(self) -> Iterator[dict]:
        self.waited = 0.0
        for _ in range(len(self.dataloader)):
            asked = time.perf_counter()
            batch = next(self.batches)
            self.waited += time.perf_counter() - asked
            yield batch if self.aside is None else on_gpu(batch, self.aside)

    def _finite(self, losses: dict[str, Tensor], sources: list[list[int]]) -> dict[str, float]:
        values = dict(zip(losses, torch.stack([x.float() for x in losses.values()]).tolist(), strict=True))
        if bad := [name for name, value in values.items() if not math.isfinite(value)]:
            names = self.dataloader.dataset.annotations.file_names[np.unique(np.concatenate(sources))]
            raise InputError(
                f"{', '.join(bad[1:] or bad)} stopped being finite in epoch {self.epoch + 1}, on a batch "
                f"made from {', '.join(names)}. No checkpoint has these weights. "
                "Lower optim_wrapper.optimizer.lr, or try precision=fp32."
            )
        return values


class ScoringLoop(BaseLoop):
    """Scores one split in float32, so that a score does not depend on what the hardware trains in.

    ``stage`` is 'val' or 'test', and names the hooks that are called.
    """

    runner: PedestrianRunner

    def __init__(
        self, runner: PedestrianRunner, loader: DataLoader, metric: PedestrianMetric, stage: str
    ) -> None:
        super().__init__(runner, loader)
        self.metric, self.stage = metric, stage

    @torch.no_grad()
    def run(self) -> dict[str, float]:
        runner, stage = self.runner, self.stage
        runner.call_hook(f"before_{stage}")
        runner.call_hook(f"before_{stage}_epoch")
        model = runner.scored_model.eval()
        # cuDNN would otherwise round to TF32, and tune itself again for every shape.
        exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False)
        with exact, progress_bar(len(self.dataloader), description="Scoring") as bar:
            for index, loaded in enumerate(self.dataloader):
                samples = [DetDataSample(metainfo=meta) for meta in loaded["metas"]]
                batch = {"inputs": loaded["inputs"], "data_samples": samples}
                runner.call_hook(f"before_{stage}_iter", batch_idx=index, data_batch=batch)
                outputs = model.test_step(batch)
                self.metric.process(batch, [output.to_dict() for output in outputs])
                runner.call_hook(f"after_{stage}_iter", batch_idx=index, data_batch=batch, outputs=outputs)
                bar.update()
        # MMEngine's own gathering needs every process to hold as many results, give or take one.
        results = [result for share in all_gather_object(self.metric.results) for result in share]
        self.metric.results.clear()
        metrics = self.metric.compute_metrics(results)
        runner.call_hook(f"after_{stage}_epoch", metrics=metrics)
        runner.call_hook(f"after_{stage}")
        return metrics
