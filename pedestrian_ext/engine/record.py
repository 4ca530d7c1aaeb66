"""The run record, run.json: all that is needed to judge a run and to compare it with another."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mmengine.config import Config
from torch import nn

from pedestrian_ext import __version__
from pedestrian_ext.compat.plain import plain
from pedestrian_ext.data import Dataset
from pedestrian_ext.engine.machine import describe_hardware
from pedestrian_ext.engine.settings import CIRCUMSTANCES, defaults
from pedestrian_ext.engine.user_code import code_digest, user_modules
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.complexity import count_gflops, count_parameters

FORMAT_VERSION = 1
AMENDABLE = ("epochs", "batch_size", "val_interval", "patience", "custom_hooks")
Record = dict[str, Any]


def new_record(
    name: str,
    cfg: Config,
    dataset: Dataset,
    files: Sequence[Mapping[Path, int]],
    model: nn.Module,
    images_per_step: int,
    machine: Mapping[str, Any],
) -> Record:
    """``files`` has the size of each image that is trained on, validated on, and scored at the end."""
    libraries = ("torch", "torchvision", "mmengine", "mmdet", "mmyolo", "numpy")
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "name": name,
        "settings": plain(cfg.to_dict()),
        "seed": cfg.seed,
        "images_per_step": images_per_step,
        "label_policy": dataset.label_policy,
        "dataset": dataset.describe(),
        "images": _describe_images(*files),
        "modules": {name: code_digest(file) for name, file in user_modules(cfg).items()},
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
        "amendments": [],
        "best": None,
        "stopped_early": False,
        "metrics_split": dataset.test_split_name,
        "metrics": {},
    }


def _describe_images(
    train: Mapping[Path, int], val: Mapping[Path, int], final: Mapping[Path, int]
) -> dict[str, int]:
    """Enough to notice replaced images on any machine, and held-out ones that are also trained on."""
    seen = train.keys() & {*val, *final}
    return {"bytes": sum({**train, **val, **final}.values()), "held_out_but_trained_on": len(seen)}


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


def out_of_patience(record: Record) -> bool:
    """Whether ``patience`` epochs have passed since validation last improved. A tie is no improvement."""
    patience, best_by = record["settings"]["patience"], record["settings"]["best_by"]
    merits = {
        entry["epoch"]: merit_of(entry["val"], best_by) for entry in record["history"] if "val" in entry
    }
    return bool(patience and merits) and max(merits) - max(merits, key=merits.__getitem__) >= patience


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


def carry_over(stored: Record, current: Record) -> list[str]:
    """Makes ``current`` the continuation of ``stored``, and returns what has changed within what may.

    That is where and how the run is carried out, its length, and how an optimiser step is cut into batches.
    """
    # A run of an earlier release had each later setting at its default. What it did not record is not judged.
    stored = current | stored | {"settings": {**plain(defaults()), **stored["settings"]}}
    if changes := list(_differences(_identity(stored), _identity(current), "")):
        raise InputError(
            f"This is not the run that is being resumed: {'; '.join(changes[:5])}. "
            "Undo the change, or start a new run with load_from set to its checkpoint."
        )
    before, now = stored["settings"]["epochs"], current["settings"]["epochs"]
    if now < before:
        raise InputError(f"epochs was {before} and is now {now}. A resumed run can only be lengthened.")
    changes = list(_differences(_amendable(stored), _amendable(current), ""))
    current.update({key: stored[key] for key in ("name", "timings", "history", "amendments", "best")})
    current["settings"]["load_from"] = stored["settings"]["load_from"]
    current["amendments"] += [{"after_epoch": len(stored["history"]), "change": text} for text in changes]
    return changes


def _identity(record: Record) -> dict[str, Any]:
    settings = {
        key: value for key, value in record["settings"].items() if key not in (*CIRCUMSTANCES, *AMENDABLE)
    }
    settings.pop("fine_tune", None)  # What it chose is in the other settings.
    return settings | {key: record[key] for key in ("dataset", "images", "modules", "images_per_step")}


def _amendable(record: Record) -> dict[str, Any]:
    hardware = {key: record["hardware"][key] for key in ("processes", "precision", "cpu", "gpu")}
    return {key: record["settings"].get(key) for key in AMENDABLE} | hardware


def _differences(before: Any, now: Any, path: str) -> Iterator[str]:
    if isinstance(before, list | tuple) and isinstance(now, list | tuple):
        before, now = dict(enumerate(before)), dict(enumerate(now))
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            yield from _differences(before.get(key), now.get(key), f"{path}.{key}".lstrip("."))
    elif before != now:
        yield f"{path} was {before!r} and is now {now!r}"
