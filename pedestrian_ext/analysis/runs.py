"""Scored runs, with the labels and the detections behind their scores."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from pedestrian_ext.data import Annotations
from pedestrian_ext.data.images import check_images
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results, score
from pedestrian_ext.evaluation.analysis.costs import ap50
from pedestrian_ext.evaluation.analysis.outcomes import Outcomes, judge
from pedestrian_ext.evaluation.curves import Scores
from pedestrian_ext.harness.leaderboard.entries import Entry, find_entries
from pedestrian_ext.harness.leaderboard.records import Result, flat_scores
from pedestrian_ext.harness.leaderboard.rescoring import Sources, check_scores, predictions_of

THRESHOLD_WITHOUT_HITS = 0.5


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    entry: Entry
    outcomes: Outcomes
    scores: Scores  # by the coco protocol
    threshold: float
    notes: list[str]


def open_runs(folders: Sequence[str | Path], data_root: str | None, image_root: str | None) -> list[Run]:
    """Runs that were scored on the same labels, which are still as they were."""
    entries = [_entry(folder) for folder in folders]
    if len({entry.scored_on.fingerprint for entry in entries}) > 1:
        first, second = (
            f"{e.folder} ({e.split}: {e.scored_on.images} images, {e.scored_on.boxes} boxes)" for e in entries
        )
        raise InputError(
            f"{first} and {second} were scored on different images or labels. Analyze each by itself."
        )
    for key, moved in ("data_root", data_root), ("image_root", image_root):
        if moved is not None:
            if not Path(moved).expanduser().exists():
                raise InputError(f"{moved} does not exist. Correct --{key.replace('_', '-')}.")
            entries[0].settings[key] = os.path.abspath(os.path.expanduser(moved))
    annotations = Sources().annotations(entries[0])
    check_images(annotations)
    return [_run(name, entry, annotations) for name, entry in zip(_names(entries), entries, strict=True)]


def _entry(given: str | Path) -> Entry:
    folder = Path(os.path.abspath(os.path.expanduser(given)))
    entries, refused = find_entries([given])
    for entry in entries:
        if entry.folder == folder:
            return entry
    for other in refused:
        if other.folder == folder:
            raise InputError(f"{given} is {other.status}: {other.reason}")
    example = (entries or refused)[0].folder
    raise InputError(f"{given} is not a run's folder. Give one of those inside it, such as {example}.")


def _names(entries: Sequence[Entry]) -> list[str]:
    """The runs' names, with as little of their paths as tells two apart."""
    names = [entry.name for entry in entries]
    if len(set(names)) == len(names):
        return names
    steps = zip(*(entry.folder.parts[::-1] for entry in entries), strict=False)
    parts = next(((a, b) for a, b in steps if a != b), ("1", "2"))
    return [f"{name} ({part})" for name, part in zip(names, parts, strict=True)]


def _run(name: str, entry: Entry, annotations: Annotations) -> Run:
    found = read_results(predictions_of(entry), annotations)
    results = score(
        annotations, found, ["coco", "coco" if "coco" in entry.metrics else next(iter(entry.metrics))]
    )
    outcomes, scores = judge(annotations, found), results["coco"]
    try:
        check_scores(entry, flat_scores(msgspec.convert(results, dict[str, Result])))
        check_scores(entry, {"coco/ap50": ap50(outcomes)})
    except InputError as error:
        raise InputError(f"{error} Restore the file, or analyze the folder of a new pedext test.") from None
    notes, threshold = list(scores.get("notes", ())), scores["threshold"]
    if threshold is None:
        threshold = THRESHOLD_WITHOUT_HITS
        notes.append(f"No detection hit anyone, so there is no best threshold, and {threshold} is used.")
    return Run(name, entry, outcomes, scores, threshold, notes)
