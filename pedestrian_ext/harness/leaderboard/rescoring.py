"""Goes back from a row's scores to the annotations and the saved predictions that gave them."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pedestrian_ext.data import Annotations, open_dataset
from pedestrian_ext.data.cache import digest
from pedestrian_ext.data.dataset import fingerprint
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results, score
from pedestrian_ext.harness.leaderboard.entries import Entry, shown
from pedestrian_ext.harness.leaderboard.records import PREDICTIONS, Result, flat_scores

TOLERANCE = 1e-9
# The settings that open a dataset, with their options on the command line.
OPTIONS = {
    "data_format": "--format",
    "image_root": "--image-root",
    "classes": "--classes",
    "ignore_classes": "--ignore-classes",
    "label_policy": "--label-policy",
    "split_policy": "--split-policy",
}


class Sources:
    """Finds the annotations that an entry was scored against, by their fingerprint."""

    def __init__(self, roots: Sequence[str | Path] = ()) -> None:
        self.roots = [Path(root).expanduser() for root in roots]
        for root in self.roots:
            if not root.exists():
                raise InputError(f"--data-root {root} does not exist. Give the dataset's present folder.")
        self._opened: dict[str, tuple[str, Annotations] | str] = {}

    def annotations(self, entry: Entry) -> Annotations:
        return self._locate(entry)[1]

    def command(self, entry: Entry) -> str:
        """The command that scores an entry's predictions again."""
        try:
            root = self._locate(entry)[0] if self.roots else next(self._candidates(entry))
        except InputError, StopIteration:
            root = Path(str(entry.settings.get("data_root")))
        words = ["pedext", "score", _quoted(root), _quoted(entry.folder / PREDICTIONS)]
        words += ["--split", shlex.quote(entry.split), "--protocol", shlex.quote(",".join(entry.metrics))]
        for key, value in _options(entry).items():
            if isinstance(value, dict):
                value = [f"{new}={'+'.join(_listed(old))}" for new, old in value.items()]
            if value and not (key.endswith("policy") and value == "official"):
                words += [OPTIONS[key], *map(_quoted if key == "image_root" else shlex.quote, _listed(value))]
        return " ".join(words)

    def _candidates(self, entry: Entry) -> Iterator[Path]:
        recorded = Path(os.path.expanduser(str(entry.settings.get("data_root"))))
        # A relative path starts from where training was started, which is usually above the run.
        places = [*self.roots, recorded, *(parent / recorded for parent in entry.folder.parents)]
        return filter(os.path.exists, dict.fromkeys(places))

    def _locate(self, entry: Entry) -> tuple[Path, Annotations]:
        reason = f"The data is no longer at {shown(str(entry.settings.get('data_root')))}."
        for root in self._candidates(entry):
            options = _options(entry)
            if (key := digest(root, options, entry.split)) not in self._opened:
                try:
                    annotations = open_dataset(root, **options).split(entry.split)
                    self._opened[key] = fingerprint(annotations), annotations
                except (InputError, OSError) as error:
                    self._opened[key] = f"The data cannot be opened: {error}"
            opened = self._opened[key]
            if isinstance(opened, str):
                reason = opened
            elif opened[0] == entry.scored_on.fingerprint:
                return root, opened[1]
            else:
                reason = f"The annotations in {shown(root)} are not those that were scored."
        raise InputError(f"{reason} Give the original's folder with --data-root.")


def predictions_of(entry: Entry) -> Path:
    if not (path := entry.folder / PREDICTIONS).is_file():
        raise InputError(f"{shown(path)} is missing.")
    return path


def check_scores(entry: Entry, found: dict[str, float]) -> None:
    """Refuses a record whose scores are not those ``found`` in its predictions."""
    for key, value in found.items():
        if key in entry.scores and not abs(value - entry.scores[key]) <= TOLERANCE:
            raise InputError(
                f"{shown(entry.folder / PREDICTIONS)} gives {key} = {value:.9g}, "
                f"but the record has {entry.scores[key]:.9g}."
            )


def verify(entry: Entry, sources: Sources) -> None:
    annotations = sources.annotations(entry)
    metrics = score(annotations, read_results(predictions_of(entry), annotations), list(entry.metrics))
    found = flat_scores(msgspec.convert(metrics, dict[str, Result]))
    check_scores(entry, dict.fromkeys(entry.scores, float("nan")) | found)


def _options(entry: Entry) -> dict[str, Any]:
    options = {key: entry.settings.get(key) for key in OPTIONS}
    if not os.path.exists(os.path.expanduser(str(options["image_root"]))):
        options["image_root"] = None  # The images have moved, perhaps with the annotations.
    return options


def _listed(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value])]


def _quoted(path: str | Path) -> str:
    text = shown(path)
    if text.startswith("~/"):
        return "~/" + shlex.quote(text[2:])
    return shlex.quote(f"./{text}" if text.startswith("-") else text)
