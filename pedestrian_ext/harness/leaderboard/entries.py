"""Finds the scored runs under some folders, and says why each other run cannot be ranked."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Literal

from pedestrian_ext.data.cache import digest
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.leaderboard.records import (
    LATENCY,
    NAMED_FILES,
    RECORD,
    SCORES,
    VARIANT,
    Data,
    Result,
    Run,
    Saved,
    Scored,
    Split,
    Timed,
    Variant,
    flat_scores,
    read,
)

LONGEST_NAME = 200
# Runs that differ only in these settings are repeats of one experiment.
INCIDENTAL = (
    *("seed", "data_root", "image_root", "work_dir", "num_workers", "device", "resume", "launcher"),
    *("env_cfg", "vis_backends", "custom_imports"),
)
SIGNS_OF_A_RUN = {RECORD, SCORES, VARIANT, "last.pth", "train.log", "last_checkpoint"}


@dataclass(frozen=True)
class Unranked:
    folder: Path
    status: Literal["unfinished", "damaged", "unscored", "outdated", "repeat", "unconfirmed"]
    reason: str


@dataclass(eq=False)
class Entry:
    """One set of scores: a finished run's, a test's or an outside detector's."""

    folder: Path
    kind: Literal["run", "test", "outside"]
    name: str
    split: str
    dataset: Data
    metrics: dict[str, Result]
    settings: dict[str, Any]
    run: Run | None = None  # the training behind the scores, where it is known
    checkpoint: Path | None = None
    variant: Variant | None = None
    retimed: dict[str, float] = field(default_factory=dict)  # by `pedext latency`, by machine

    @cached_property
    def scores(self) -> dict[str, float]:
        return flat_scores(self.metrics)

    @property
    def scored_on(self) -> Split:
        return self.dataset.splits[self.split]

    @property
    def seed(self) -> int | None:
        return self.run.seed if self.run else None

    @cached_property
    def experiment(self) -> dict[str, Any]:
        """All that makes this a different experiment from another of its name, by dotted key."""
        if self.run is None:
            return {"folder": str(self.folder)}
        run = self.run
        # A test takes the network and the input size from its own config, and the rest from training.
        settings = run.settings | {key: self.settings.get(key) for key in ("model", "img_size")}
        # A switch that a later release adds is off at first.
        facts = {
            key: value for key, value in settings.items() if key not in INCIDENTAL and value is not False
        }
        # A record names starting weights and modules from elsewhere, but only a sweep knows their contents.
        digests = self.variant.experiment if self.variant else {}
        files = {k: v for k, v in digests.items() if k in ("load_from", NAMED_FILES) or k.endswith(".py")}
        facts |= {
            "digest_of_files": digest(sorted(files.items()))[:8] if files else None,
            "checkpoint": self.checkpoint and self.checkpoint.name,
            "modules": run.modules,
            "parameters": run.parameters,
            "images_per_step": run.images_per_step,
            "lengthened_after": [a.after_epoch for a in run.amendments if a.change.startswith("epochs")],
            "training_data": self.trained_on,
        }
        return dict(sorted(_flattened(facts), key=lambda item: item[0]))

    @property
    def trained_on(self) -> str | None:
        train = self.run.dataset.splits.get("train") if self.run else None
        return train.fingerprint if train else None

    @property
    def network(self) -> str:
        """Equal for runs that take the same time to answer. Losses and assigners play no part in that."""
        model = _flattened(self.settings.get("model"))
        used = [(key, value) for key, value in model if not re.search(r"\b(loss_|train_cfg)", key)]
        return digest(used, self.settings.get("img_size"), self.run and self.run.modules)

    @property
    def latencies(self) -> dict[str, float]:
        own = self.run.latency if self.run and self.is_as_trained else None
        return ({own.machine: own.ms} if own else {}) | self.retimed

    @property
    def is_as_trained(self) -> bool:
        """Whether the run's cost and latency hold for these scores."""
        keys = ("model", "img_size")
        return self.run is not None and all(self.settings.get(k) == self.run.settings.get(k) for k in keys)

    @property
    def chose_checkpoint(self) -> bool | None:
        """Whether the scored split also chose the checkpoint, which flatters the score."""
        if not (self.run and self.run.best and self.checkpoint):
            return None
        chooser = self.run.dataset.splits.get(self.run.best.split)
        is_same = chooser is not None and chooser.fingerprint == self.scored_on.fingerprint
        return is_same and self.checkpoint.name == "best.pth"

    @property
    def pretraining(self) -> str | None:
        """The names of the weights that training started from."""
        if self.run is None:
            return None
        sources = [
            weights_name(value)
            for key, value in self.experiment.items()
            if isinstance(value, str) and key.endswith(("load_from", ".checkpoint", ".pretrained"))
        ]
        return one_line(", ".join(sources)) or "none"


def find_entries(folders: Sequence[str | Path]) -> tuple[list[Entry], list[Unranked]]:
    entries, unranked = [], []
    for folder, files in _run_folders(folders):
        try:
            found = _entry(folder, files)
        except InputError as error:
            found = Unranked(folder, "damaged", str(error))
        if isinstance(found, Entry):
            entries.append(found)
        else:
            unranked.append(found)
    if not entries and not unranked:
        raise InputError(
            f"There is no run in {', '.join(map(str, folders))}. Give the --work-dir of pedext train, sweep "
            "or test, a folder from pedext score --save, or a folder above them."
        )
    return entries, unranked


def one_line(text: str) -> str:
    """Text without line breaks or control characters, which a terminal or a table would act on."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def weights_name(source: str) -> str:
    """A file's name, after as much of its path as tells one run's best.pth from another's."""
    parts = PurePath(source).parts
    telling = [
        n for n, part in enumerate(parts) if not re.fullmatch(r"(best|last)\.pth?|weights|seed\d+", part)
    ]
    return PurePath(*parts[max(telling, default=0) :]).as_posix()


def shown(path: str | Path) -> str:
    """A path for a page that may be published: from the working folder or from ~ where it can be."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    for base, start in (Path.cwd(), Path()), (Path.home(), Path("~")):
        if path.is_relative_to(base) and base.parent != base:
            return str(start / path.relative_to(base))
    return str(path)


def _run_folders(folders: Sequence[str | Path]) -> Iterator[tuple[Path, set[str]]]:
    seen = set()
    for given in folders:
        top = Path(os.path.abspath(os.path.expanduser(given)))
        if not top.is_dir():
            raise InputError(f"{given} is not a folder. Give a run's folder, or one that holds runs.")
        for folder, children, files in os.walk(top, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in seen
            seen.add(real)
            # A sweep keeps the runs that it has replaced in a hidden folder.
            children[:] = sorted(child for child in children if is_new and not child.startswith("."))
            if is_new and SIGNS_OF_A_RUN.intersection(files):
                yield Path(folder), set(files)


def _entry(folder: Path, files: set[str]) -> Entry | Unranked:
    if RECORD in files:
        run = read(folder / RECORD, Run)
        if run.status != "finished":
            done = f"{len(run.history)} of {run.settings.get('epochs')} epochs are done"
            return Unranked(folder, "unfinished", f"{done}. It is still running, or can be resumed.")
        entry = Entry(folder, "run", run.name, run.metrics_split, run.dataset, run.metrics, run.settings, run)
        entry.checkpoint = folder / "best.pth"
    elif SCORES in files:
        scored = read(folder / SCORES, Scored)
        entry = _scored_entry(folder, scored)
        if entry.run and entry.checkpoint and _is_replaced(scored.saved, entry.run, entry.checkpoint):
            reason = f"{shown(entry.checkpoint)} has been replaced since this test. Run pedext test again."
            return Unranked(folder, "outdated", reason)
    elif "last_checkpoint" in files:
        return Unranked(folder, "unscored", "A stock config writes no record. Use pedext score --save.")
    elif "last.pth" in files:
        return Unranked(folder, "damaged", f"{RECORD} is missing. pedext train --resume writes it again.")
    else:
        return Unranked(folder, "unfinished", "It has yet to start, or failed before its first epoch.")

    if entry.split not in entry.dataset.splits:
        raise InputError(f"The record does not describe its split '{entry.split}'.")
    if not entry.scores:
        return Unranked(folder, "unscored", f"The split '{entry.split}' has no labels to score against.")
    if entry.run and entry.checkpoint and (entry.checkpoint.parent / VARIANT).exists():
        variant = read(entry.checkpoint.parent / VARIANT, Variant)
        entry.name, entry.variant = variant.variant, variant
    entry.name = one_line(entry.name)[:LONGEST_NAME] or "unnamed"
    with suppress(InputError):  # Without it, the row still has its scores.
        if (timed := read(folder / LATENCY, Timed)).network == entry.network:
            entry.retimed = timed.ms
    return entry


def _is_replaced(tested: Saved | None, run: Run, checkpoint: Path) -> bool:
    """A lengthened run, or a new one in the same folder, must not be credited with the earlier scores."""
    if tested is None or tested.epoch is None:
        return False
    epoch = run.best.epoch if run.best and checkpoint.name == "best.pth" else len(run.history)
    return tested.epoch != epoch or [tested.val or {}] != [e.val for e in run.history if e.epoch == epoch]


def _scored_entry(folder: Path, scored: Scored) -> Entry:
    entry = Entry(
        folder,
        "outside",
        scored.name or folder.name,
        scored.split,
        scored.dataset,
        scored.metrics,
        scored.settings,
    )
    if scored.checkpoint is not None:
        checkpoint = Path(scored.checkpoint)
        # A test's folder lies in its run's by default, and has then moved with it.
        if not checkpoint.exists() and checkpoint.parent.name == folder.parent.name:
            checkpoint = folder.parent / checkpoint.name
        entry.kind, entry.checkpoint, entry.name = "test", checkpoint, checkpoint.stem
        with suppress(InputError):
            run = read(checkpoint.parent / RECORD, Run)
            if checkpoint.name in ("best.pth", "last.pth") and run.status == "finished":
                entry.run, entry.name = run, run.name
                entry.settings["model"] = _restated(run.settings.get("model"), entry.settings.get("model"))
    return entry


def _restated(trained: Any, tested: Any) -> Any:
    """A run's model with a test's changes, but without the sizes that a test reads off the weights."""
    if not (isinstance(trained, dict) and isinstance(tested, dict)):
        return tested
    scoring = {"test_cfg": tested["test_cfg"]} if "test_cfg" in tested else {}
    return {key: _restated(value, tested.get(key, value)) for key, value in trained.items()} | scoring


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, f"{path}.{key}" if path else str(key))
    elif value is not None:  # A setting that a later release adds is unset at first.
        yield path, value
