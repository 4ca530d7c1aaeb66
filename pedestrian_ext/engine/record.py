"""The run record, run.json: all that is needed to judge a run and to compare it with another."""

import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from mmengine.config import Config
from torch import nn

from pedestrian_ext import __version__
from pedestrian_ext.compat.plain import plain
from pedestrian_ext.data import Dataset
from pedestrian_ext.engine.machine import describe_hardware
from pedestrian_ext.engine.settings import CIRCUMSTANCES
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.complexity import count_gflops, count_parameters

FORMAT_VERSION = 1
Record = dict[str, Any]


def new_record(
    name: str, cfg: Config, dataset: Dataset, model: nn.Module, machine: Mapping[str, Any]
) -> Record:
    libraries = ("torch", "torchvision", "mmengine", "mmdet", "mmyolo", "numpy")
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "name": name,
        "settings": plain(cfg.to_dict()),
        "seed": cfg.seed,
        "label_policy": dataset.label_policy,
        "dataset": dataset.describe(),
        "versions": {
            "pedestrian_ext": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in libraries},
        },
        "hardware": {**describe_hardware(machine["device"]), **machine},
        "parameters": count_parameters(model),
        "gflops": count_gflops(model, cfg.img_size),
        "timings": {},
        "history": [],
        "best": None,
        "metrics_split": dataset.test_split_name,
        "metrics": {},
    }


def add_epoch(record: Record, entry: dict[str, Any], merit: float | None) -> bool:
    """Adds an epoch to the history, and says whether it is the best so far."""
    record["history"].append(entry)
    seconds = {key: sum(e.get(key, 0) for e in record["history"]) for key in ("train_seconds", "val_seconds")}
    images = record["dataset"]["splits"]["train"]["images"] * len(record["history"])
    record["timings"] = {**seconds, "images_per_second": images / seconds["train_seconds"]}
    # A tie goes to the later epoch, so that a run that has yet to score keeps its most trained weights.
    is_best = merit is not None and (record["best"] is None or merit >= record["best"]["merit"])
    if is_best:
        record["best"] = {"epoch": entry["epoch"], "merit": merit, "split": "val"}
    return is_best


def merit_of(scores: Mapping[str, float], best_by: str) -> float:
    """The figure that chooses best.pth. Higher is better."""
    choices = dict(scores)
    if "paper/ap" in scores:
        choices["paper/fitness"] = 0.1 * scores["paper/ap50"] + 0.9 * scores["paper/ap"]
    if best_by not in choices:
        raise InputError(
            f"best_by is '{best_by}', but validation gives only {', '.join(choices)}."
            if choices
            else "The validation split has no targets, so it cannot choose a checkpoint. Add labelled images."
        )
    return -choices[best_by] if best_by.endswith("mr2") else choices[best_by]


def check_same_run(stored: Record, current: Record) -> None:
    """Resuming may change where and how a run is carried out, and may lengthen it. Nothing else."""

    def identity(record: Record) -> dict[str, Any]:
        free = (*CIRCUMSTANCES, "epochs", "batch_size", "val_interval", "custom_hooks")
        settings = {key: value for key, value in record["settings"].items() if key not in free}
        batch = record["settings"]["batch_size"] * record["hardware"]["processes"]
        return {**settings, "dataset": record["dataset"], "batch_size times processes": batch}

    changes = list(_differences(identity(stored), identity(current), ""))
    before, now = stored["settings"]["epochs"], current["settings"]["epochs"]
    if now < before:
        changes.append(f"epochs was {before} and is now {now}")
    if changes:
        raise InputError(
            f"This is not the run that is being resumed: {'; '.join(changes[:5])}. "
            "Undo the change, or start a new run with load_from set to its checkpoint."
        )


def _differences(before: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(before, list | tuple) and isinstance(now, list | tuple):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{path}.{key}".lstrip("."))
    elif before != now:
        yield f"{path} was {before!r} and is now {now!r}"
