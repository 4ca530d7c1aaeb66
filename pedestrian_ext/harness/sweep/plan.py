"""Resolves every row of a sweep into runs, and finds every fault that can be found without training."""

import copy
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS, OPTIMIZERS, PARAM_SCHEDULERS
from torch import nn

from pedestrian_ext.bars import Bar
from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.data import Dataset
from pedestrian_ext.data.images import check_images
from pedestrian_ext.data.loading.augment import Augmentation
from pedestrian_ext.engine import settings
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.ema import WeightAverage
from pedestrian_ext.engine.faults import blamed_on
from pedestrian_ext.engine.keys import REGISTRIES
from pedestrian_ext.engine.optimiser import EveryParameterConstructor
from pedestrian_ext.engine.record import merit_of
from pedestrian_ext.engine.runner import dataset_of
from pedestrian_ext.engine.schedule import WarmupLinearSchedule
from pedestrian_ext.engine.user_code import named_modules, user_modules, without_trace
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.evaluation import Detections, default_protocols, score
from pedestrian_ext.evaluation.metric import flat
from pedestrian_ext.harness.sweep.identity import Identity, data_identity, digest, identity
from pedestrian_ext.harness.sweep.rows import Row, Sweep
from pedestrian_ext.models.complexity import count_gflops, count_parameters
from pedestrian_ext.shipped import find_config
from pedestrian_ext.weights.sources import is_remote, locate


@dataclass(frozen=True)
class Run:
    name: str
    dataset: str
    baseline: str | None
    order: int  # its row's place in the sweep
    cfg: Config
    modules: dict[str, Path]  # the files to copy beside its config
    identity: Identity
    images: int | None  # in the training split; None if the data is absent
    parameters: int = 0
    gflops: float = 0
    folder: Path = Path()

    @property
    def label(self) -> str:
        return f"{self.name} on {self.dataset}, seed {self.cfg.seed}"


def plan(sweep: Sweep, work_dir: Path, need_data: bool = True) -> list[Run]:
    """One seed of every row comes before the next seed, so that a whole table exists early."""
    resolver = _Resolver(sweep, need_data)
    rows, seen = [], dict[str, Run]()
    for order, row in enumerate(sweep.rows):
        run = resolver.resolve(row, order)
        key = digest(run.identity | ({"seed": ""} if sweep.seeds else {}))
        if (twin := seen.setdefault(key, run)) is not run:
            raise InputError(
                f"{sweep.files[0]}: '{twin.name}' on {twin.dataset} and '{run.name}' on {run.dataset} "
                "resolve to the same experiment. Change one, or take it out."
            )
        rows.append(run)
    # Building the models is the slow part, so no other fault waits for it.
    bar = Bar(rows, "Building the models", unit="variant")
    rows = [resolver.counted(row, run) for row, run in zip(sweep.rows, bar, strict=True)]
    datasets, names = folder_names(run.dataset for run in rows), folder_names(run.name for run in rows)
    runs = []
    for seed, run in ((seed, run) for seed in sweep.seeds or [None] for run in rows):  # type: ignore[list-item]
        cfg = copy.copy(run.cfg)
        cfg.seed = cfg.seed if seed is None else seed
        folder = work_dir / datasets[run.dataset] / names[run.name] / f"seed{cfg.seed}"
        runs.append(replace(run, cfg=cfg, identity=run.identity | {"seed": digest(cfg.seed)}, folder=folder))
    return runs


def folder_names(names: Iterable[str]) -> dict[str, str]:
    """Plain and distinct, also where letter case does not count."""
    folders: dict[str, str] = {}
    for name in dict.fromkeys(names):
        plain = re.sub(r"[^\w+=.]+", "-", re.sub(r"/| ?(\+) ?", r"\1", name.lower()))[:60].strip("-.")
        folders[name] = plain if plain not in ("", *folders.values()) else f"{plain}_{digest(name)[:8]}"
    return folders


def _check_recipe(cfg: Config) -> None:
    """Only a runner builds these, so a slip would otherwise wait for the run's turn."""
    Augmentation(**cfg.augment or {})
    WarmupLinearSchedule(**cfg.schedule or {})
    stand_in = nn.Linear(1, 1, bias=False)
    WeightAverage(stand_in, **cfg.ema or {})
    if cfg.optim_wrapper.get("constructor") == EveryParameterConstructor.__name__:
        init_default_scope(cfg.default_scope)
        build_optim_wrapper(stand_in, cfg.optim_wrapper)
    elif optimiser := cfg.optim_wrapper.get("optimizer"):  # Another constructor may need the real model.
        OPTIMIZERS.build({**optimiser, "params": list(stand_in.parameters())})
    for path, part in nested_dicts(cfg.get("param_scheduler"), "param_scheduler"):
        if isinstance(kind := part.get("type"), str) and PARAM_SCHEDULERS.get(kind) is None:
            offer = nearest(kind, PARAM_SCHEDULERS.root.module_dict)
            raise InputError(f"{path}.type is '{kind}', which is not registered. {offer}")


class _Resolver:
    """Reads each dataset once, and counts each distinct model once."""

    def __init__(self, sweep: Sweep, need_data: bool) -> None:
        self.files, self.need_data = sweep.files, need_data
        self.datasets: dict[str, tuple[Dataset, Identity]] = {}
        self.sizes: dict[str, tuple[int, float]] = {}
        self.scorable: set[str] = set()

    def resolve(self, row: Row, order: int) -> Run:
        with self._loaded(row, "Its settings cannot be used") as cfg:
            if not settings.is_ours(cfg):
                raise InputError(
                    f"{row.config} is a stock config, which writes no run record. Inherit one of ours."
                )
            for key in settings.PATHS:  # So that the run means the same from any folder.
                if cfg[key] and not is_remote(str(cfg[key])):
                    cfg[key] = os.path.abspath(os.path.expanduser(cfg[key]))
            # A download happens here, once: a cluster's nodes may have no way out.
            if self.need_data and cfg.load_from and not (weights := locate(cfg.load_from)).is_file():
                raise InputError(f"load_from names {weights}, which does not exist.")
            if cfg.fine_tune and not cfg.load_from:
                raise InputError("fine_tune needs weights to start from. Set load_from.")
            _check_recipe(cfg)
            dataset, data = self._open(cfg, row)
            modules = user_modules(cfg, self.files)
            found = identity(cfg, data, named_modules(cfg) | modules)
        name = row.dataset or (Path(cfg.data_root).name if cfg.data_root else "data")
        images = len(dataset.split("train")) if dataset else None
        return Run(row.name, name, row.baseline, order, cfg, modules, found, images)

    def counted(self, row: Row, run: Run) -> Run:
        code = {name: value for name, value in run.identity.items() if name.endswith(".py")}
        key = digest([run.identity["model"], run.cfg.img_size, code])
        if key not in self.sizes:
            with self._loaded(row, "The model cannot be built"):
                init_default_scope(run.cfg.default_scope)
                model = MODELS.build(copy.deepcopy(run.cfg.model))
                self.sizes[key] = count_parameters(model), count_gflops(model, run.cfg.img_size)
        return replace(run, parameters=self.sizes[key][0], gflops=self.sizes[key][1])

    @contextmanager
    def _loaded(self, row: Row, fault: str) -> Iterator[Config]:
        """Within the block, the row's own modules are imported, and an error is put down to the row."""
        try:
            path = find_config(row.config)
            with without_trace(path, REGISTRIES, self.files), blamed_on(fault):
                yield load_config(path, *row.layers, beside=self.files)
        except InputError as error:
            where = f" on {row.dataset}" if row.dataset else ""
            raise InputError(f"{self.files[0]}, '{row.name}'{where}: {error}") from error

    def _open(self, cfg: Config, row: Row) -> tuple[Any, Any]:
        if not (cfg.data_root and Path(cfg.data_root).exists()):
            if not self.need_data:
                return None, None
            if row.dataset and cfg.data_root:
                raise InputError(
                    f"{cfg.data_root} does not exist. Name the datasets that you have with "
                    f"--dataset {row.dataset}=FOLDER, or use other data with --cfg-options data_root=FOLDER."
                )
        key = repr([cfg[key] for key in ("data_root", *settings.DATASET)])
        if key not in self.datasets:
            dataset = dataset_of(cfg).for_training()
            for split in ("train", "val", dataset.test_split_name):
                check_images(dataset.split(split))
            self.datasets[key] = dataset, data_identity(dataset)
        dataset, data = self.datasets[key]
        settings.set_class_count(cfg.model, dataset.classes)
        if (scoring := repr([key, cfg.protocols, cfg.best_by])) not in self.scorable:
            nothing = Detections(np.empty(0, int), np.empty((0, 4)), np.empty(0), np.empty(0, int))
            protocols = cfg.protocols or default_protocols(dataset.protocol)
            merit_of(flat(score(dataset.split("val"), nothing, protocols)), cfg.best_by)
            self.scorable.add(scoring)
        return dataset, data
