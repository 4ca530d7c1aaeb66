"""The runner that derives everything else from the top-level settings."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import broadcast
from mmengine.model import BaseModel, is_model_wrapper
from mmyolo.registry import RUNNERS
from torch import nn

from pedestrian_ext.compat.runner import QuietRunner
from pedestrian_ext.data import Dataset, open_dataset
from pedestrian_ext.data.loading.augment import NO_AUGMENTATION, Augmentation
from pedestrian_ext.data.loading.batches import EpochOrder, ScoringBatches, TrainBatches
from pedestrian_ext.engine import checkpoints, faults, machine, run_folder, settings
from pedestrian_ext.engine.configs import write_resolved
from pedestrian_ext.engine.console import epoch_line, say
from pedestrian_ext.engine.ema import WeightAverage
from pedestrian_ext.engine.loaders import scoring_loader, training_loader
from pedestrian_ext.engine.loops import ScoringLoop, TrainLoop
from pedestrian_ext.engine.outcome import note_other_splits, say_scores, write_predictions, write_scores
from pedestrian_ext.engine.processes import from_main
from pedestrian_ext.engine.record import Record, add_epoch, carry_over, merit_of, new_record, out_of_patience
from pedestrian_ext.engine.run_folder import BEST, LAST, PREDICTIONS, RECORD, write_json
from pedestrian_ext.engine.schedule import WarmupLinearSchedule
from pedestrian_ext.engine.starting import starting_point
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import Detections, default_protocols, score
from pedestrian_ext.evaluation.metric import PedestrianMetric, flat
from pedestrian_ext.models.layers import gpu_kernels
from pedestrian_ext.models.layout import use_channels_last
from pedestrian_ext.weights.loading import load_what_fits, load_whole
from pedestrian_ext.weights.needs import meet_needs, with_settings
from pedestrian_ext.weights.opening import Weights, make_mmengine_read_safely
from pedestrian_ext.weights.sources import is_remote, locate

# Our loops do the work of these hooks without making the host wait for the GPU at every step.
UNUSED_HOOKS = ("runtime_info", "timer", "logger", "checkpoint", "sampler_seed")


def dataset_of(cfg: Config) -> Dataset:
    if cfg.data_root is None:
        raise InputError("data_root is not set. Add --cfg-options data_root=FOLDER.")
    return open_dataset(cfg.data_root, **{key: cfg[key] for key in settings.DATASET})


@RUNNERS.register_module()
class PedestrianRunner(QuietRunner):
    """Building one writes nothing. ``train`` and ``test`` check their input, and only then take a folder."""

    scored_model: BaseModel
    average: WeightAverage
    record: Record

    @classmethod
    def from_cfg(cls, cfg: Config) -> PedestrianRunner:
        return cls(cfg)

    def __init__(self, cfg: Config, weights: Weights | None = None) -> None:
        """``weights`` is ``load_from``, if it has been opened already."""
        cfg, self.weights = copy.deepcopy(cfg), weights
        settings.check_settings(cfg)
        self.name = Path(cfg.filename or "run").stem
        self.dataset = dataset_of(cfg)
        settings.set_class_count(cfg.model, self.dataset.classes)
        self.workers = machine.choose_workers(cfg.num_workers, device := machine.choose_device(cfg.device))
        with faults.blamed_on("The model or a hook cannot be built"):
            super().__init__(
                device,
                model=cfg.model,
                default_hooks=dict.fromkeys(UNUSED_HOOKS),
                custom_hooks=cfg.custom_hooks,
                launcher=cfg.get("launcher", "none"),
                env_cfg=cfg.env_cfg,
                default_scope=cfg.default_scope,
                randomness={"seed": cfg.seed},
                cfg=cfg,
            )

    def build_model(self, model: dict) -> nn.Module:
        """The weights decide a few settings. These go into ``self.cfg``, so that a run stands alone."""
        self.weights, needs = starting_point(self.cfg, self.name, self.dataset.classes, self.weights)
        self.settings_for_weights = meet_needs(self.cfg.model, needs)
        built = super().build_model(copy.deepcopy(self.cfg.model))
        use_channels_last(built)
        return built

    @property
    def bare_model(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def train(self) -> nn.Module:
        cfg = self.cfg
        self.dataset = self.dataset.for_training()
        cfg.split_policy = self.dataset.split_policy  # so that a later test scores the same held-out images
        final_loop = self._prepare_training()
        folders = run_folder.training_folders(cfg.work_dir, self.name, cfg.resume)
        with run_folder.claimed(folders, cfg.resume) as folder:
            self._restore(folder)  # before anything is written, since it may refuse
            with self._reporting_to(folder, "train.log"):
                self._begin(folder)
                self.train_loop.run()
                self._finish(folder, final_loop)
        return self.scored_model

    def test(self, split: str | None = None) -> dict[str, float]:
        """Scores the checkpoint ``load_from``, by default on the test split if it has labels, else on val."""
        if (weights := self.weights) is None:
            raise InputError("Set load_from to the checkpoint to test.")
        load_whole(self.bare_model, weights, self.dataset.classes)
        # Frozen, as training's is: PyTorch's matrix products round differently for weights that train.
        self.scored_model = copy.deepcopy(self.bare_model).requires_grad_(False)
        if not weights.meta:
            say(f"Loaded {weights.source}{with_settings(self.settings_for_weights)}.")
        split = split or self.dataset.test_split_name
        loop = self._test_loop = self._scoring_loop(self._scoring_batches(split), "test")
        note_other_splits(weights.meta.get("dataset"), self.dataset)
        folders = run_folder.testing_folders_of(weights.source, self.cfg.work_dir, self.name)
        with run_folder.claimed(folders) as folder, self._reporting_to(folder, "test.log"):
            metrics = self._score(loop, split, folder)
            source = weights.source if is_remote(weights.source) else str(locate(weights.source).absolute())
            saved = {key: weights.meta.get(key) for key in ("epoch", "val")}
            write_scores(folder, self.cfg, self.dataset, split, metrics, checkpoint=source, saved=saved)
        return flat(metrics)

    def end_epoch(self, entry: dict[str, Any]) -> None:
        """Records an epoch. Writing last.pth commits it; best.pth and run.json can be rebuilt from that."""
        if not all(torch.isfinite(tensor).all() for tensor in self.scored_model.state_dict().values()):
            raise InputError(
                f"The weights stopped being finite in epoch {self.epoch}, and were not saved. "
                "Lower optim_wrapper.optimizer.lr."
            )
        merit = merit_of(entry["val"], self.cfg.best_by) if "val" in entry else None
        is_best = add_epoch(self.record, entry, merit)
        if self.rank == 0:
            training = {
                "weights": self.bare_model.state_dict(),
                "optimizer": self.optim_wrapper.state_dict(),
                "schedulers": [scheduler.state_dict() for scheduler in self.param_schedulers or ()],
                "average_steps": self.average.steps,
                "record": self.record,
            }
            self._save(LAST, training=training)
            if is_best:
                self._save(BEST)
            write_json(Path(self.work_dir, RECORD), self.record)
            scalars = {f"train/{key}": value for key, value in entry.items() if key not in ("epoch", "val")}
            self.visualizer.add_scalars({**scalars, **entry.get("val", {})}, step=self.epoch)
        say(epoch_line(entry, self.max_epochs, is_best))

    def share_statistics(self) -> None:
        """Each process gathers its own BatchNorm statistics. All must score the ones that are saved."""
        for buffer in self.scored_model.buffers():
            broadcast(buffer)

    def _prepare_training(self) -> ScoringLoop:
        """Builds and checks all that training needs, and returns the loop that will score the result."""
        cfg = self.cfg
        augmentation = NO_AUGMENTATION if cfg.augment is None else Augmentation(**cfg.augment)
        annotations = self.dataset.split("train")
        if annotations.ignored.all():
            raise InputError(
                f"The training split of {self.dataset.root} has no box of {', '.join(self.dataset.classes)}."
            )
        masks = getattr(self.bare_model, "with_mask", False)
        on_gpu = gpu_kernels.serve(torch.empty(0, device=self.device))
        batches = TrainBatches(annotations, cfg.img_size, augmentation, cfg.epochs, cfg.seed, masks, on_gpu)
        if (stored := batches.cache.stored()) < len(batches):
            say(
                f"Note: only {stored} of {len(batches)} images fit in the cache, which slows training. "
                "See PEDEXT_CACHE_GB."
            )
        order = EpochOrder(len(batches), cfg.batch_size, cfg.seed, self.rank, self.world_size)
        loader = training_loader(batches, order, cfg, self.workers, self.start_method, self.device)
        self._train_loop = TrainLoop(self, loader, cfg.epochs, val_interval=cfg.val_interval)
        val = self._scoring_batches("val")
        final = val if self.dataset.test_split_name == "val" else self._scoring_batches("test")
        self._val_loop = self._scoring_loop(val, "val")
        final_loop = self._test_loop = self._scoring_loop(final, "test")
        # Scoring nothing now shows a protocol or a best_by that could fail only after the first epoch.
        nothing = Detections(np.empty(0, int), np.empty((0, 4)), np.empty(0), np.empty(0, int))
        score(final_loop.metric.annotations, nothing, final_loop.metric.protocols)
        merit_of(
            flat(score(self._val_loop.metric.annotations, nothing, self._val_loop.metric.protocols)),
            cfg.best_by,
        )

        precision = machine.choose_precision(cfg.precision, self.device)
        with faults.blamed_on("The optimiser cannot be built"):
            self.optim_wrapper = self.build_optim_wrapper(copy.deepcopy(cfg.optim_wrapper))
            self.optim_wrapper.configure(cfg.batch_size * self.world_size, precision)
            if cfg.get("param_scheduler"):
                self.param_schedulers = self.build_param_scheduler(cfg.param_scheduler)
        if cfg.schedule is not None:
            self.register_hook(WarmupLinearSchedule(**cfg.schedule), "HIGH")
        make_mmengine_read_safely()
        with faults.blamed_on("The model cannot be initialised"):
            self._init_model_weights()
        how = {
            "device": self.device,
            "precision": precision,
            "processes": self.world_size,
            "workers": self.workers,
        }
        files = [split.cache.file_sizes for split in (batches, val, final)]
        self.record = new_record(
            self.name, cfg, self.dataset, files, self.bare_model, self.optim_wrapper.images_per_step, how
        )
        return final_loop

    def _restore(self, folder: Path) -> None:
        """Continues from last.pth if there is one. Only otherwise does ``load_from`` apply."""
        resuming = from_main(lambda: run_folder.holds_results(folder))
        if self.weights and not resuming:
            loaded = load_what_fits(self.bare_model, self.weights, self.dataset.classes)
            say(f"{loaded}{with_settings(self.settings_for_weights)}.")
        self.weights = None
        self.average = WeightAverage(
            self.bare_model, **({"decay": 0} if self.cfg.ema is None else self.cfg.ema)
        )
        self.scored_model = self.average.model
        if not resuming:
            if self.cfg.resume:
                say(f"{folder} holds no run to resume, so a new one starts.")
            return
        checkpoint = from_main(lambda: checkpoints.read_checkpoint(folder / LAST))
        if "training" not in checkpoint:
            raise InputError(
                f"{folder / LAST} holds weights alone, so training cannot resume. Use load_from."
            )
        training = checkpoint["training"]
        changes = carry_over(training["record"], self.record)
        checkpoints.load_exactly(self.scored_model, checkpoint["state_dict"], folder / LAST)
        self.bare_model.load_state_dict(training["weights"])
        self.optim_wrapper.load_state_dict(training["optimizer"])
        for scheduler, state in zip(self.param_schedulers or (), training["schedulers"], strict=True):
            scheduler.load_state_dict(state)
        self.average.steps = training["average_steps"]
        self.train_loop.continue_after(checkpoint["meta"]["epoch"])
        self.cfg.load_from = self.record["settings"]["load_from"]
        if self.record["best"] and self.record["best"]["epoch"] < self.epoch:
            from_main(lambda: checkpoints.read_checkpoint(folder / BEST))  # The end needs it, so fail now.
        say("; ".join([f"Resuming after epoch {self.epoch}", *changes]) + ".")

    def _save(self, name: str, **others: Any) -> None:
        meta = {
            "config": self.record["settings"],
            "dataset": self.record["dataset"],
            "dataset_meta": {
                "classes": self.dataset.classes,
                "category_ids": self.val_loop.metric.annotations.category_ids,
            },
            "epoch": self.epoch,
            "iter": self.iter,
            "val": self.record["history"][-1].get("val"),
        }
        checkpoints.write_checkpoint(Path(self.work_dir, name), self.scored_model, meta, **others)

    def _begin(self, folder: Path) -> None:
        record, splits = self.record, self.record["dataset"]["splits"]
        write_json(folder / RECORD, record)
        if self.rank == 0:
            write_resolved(self.cfg, folder)
            (folder / PREDICTIONS).unlink(missing_ok=True)  # A lengthened run may find a better epoch.
            if record["best"] and record["best"]["epoch"] == self.epoch:
                self._save(BEST)  # The run may have been stopped between writing last.pth and this.
        counts = ", ".join(f"{splits[name]['images']} {name}" for name in splits)
        say(
            f"{self.name}: {record['parameters']:,} parameters, {record['gflops']:.2f} GFLOPs at "
            f"{self.cfg.img_size} px, training in {record['hardware']['precision']} on {self.device}"
        )
        say(f"{self.dataset.root}: {counts} images of {', '.join(self.dataset.classes)}")
        if seen := record["images"]["held_out_but_trained_on"]:
            say(f"Note: {seen} of the scored images are also trained on, which inflates every score.")

    def _finish(self, folder: Path, loop: ScoringLoop) -> None:
        self.scored_model.load_state_dict(
            from_main(lambda: checkpoints.read_checkpoint(folder / BEST))["state_dict"]
        )
        if stopped := self.epoch < self.max_epochs and out_of_patience(self.record):
            say(f"Stopped early: {self.cfg.best_by} has not improved within patience={self.cfg.patience}.")
        say(f"best.pth is epoch {self.record['best']['epoch']}, chosen on val by {self.cfg.best_by}.")
        metrics = self._score(loop, self.dataset.test_split_name, folder)
        latency = machine.measure_latency(self.scored_model, self.cfg.img_size, self.device)
        self.record.update(status="finished", stopped_early=stopped, metrics=metrics, latency=latency)
        write_json(folder / RECORD, self.record)

    def _score(self, loop: ScoringLoop, split: str, folder: Path) -> dict[str, Any]:
        loop.run()
        metric = loop.metric
        assert metric.detections is not None
        if self.rank == 0:
            write_predictions(folder, self.dataset, metric.annotations, metric.detections)
        say_scores(metric.scores, split, folder)
        return metric.scores

    @contextmanager
    def _reporting_to(self, folder: Path, log: str) -> Iterator[None]:
        nominal = self.cfg.optim_wrapper.get("nominal_batch_size")
        with (
            faults.explained(self.cfg.batch_size, self.world_size, nominal),
            self.writing_to(folder, log, self.cfg.vis_backends),
        ):
            for note in self.dataset.notes:
                say(f"Note: {note}")
            self.call_hook("before_run")
            yield
            self.call_hook("after_run")

    def _scoring_batches(self, split: str) -> ScoringBatches:
        return ScoringBatches(self.dataset.split(split), self.cfg.img_size)

    def _scoring_loop(self, batches: ScoringBatches, stage: str) -> ScoringLoop:
        protocols = self.cfg.protocols or default_protocols(self.dataset.protocol)
        metric = PedestrianMetric(annotations=batches.annotations, protocols=protocols)
        return ScoringLoop(self, scoring_loader(batches, self.cfg.batch_size, self.device), metric, stage)
