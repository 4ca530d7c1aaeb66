"""Each row's difference from its baseline, with an interval wherever predictions and annotations allow."""

from pathlib import Path

import numpy as np

from pedestrian_ext import __version__
from pedestrian_ext.data import Annotations, cache
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results
from pedestrian_ext.evaluation.bootstrap import (
    RESAMPLES,
    Interval,
    block_count,
    block_resamples,
    difference_interval,
)
from pedestrian_ext.evaluation.scoring import score_resamples
from pedestrian_ext.evaluation.tally import Resampled
from pedestrian_ext.harness.contents import file_hashes
from pedestrian_ext.harness.leaderboard.columns import Score
from pedestrian_ext.harness.leaderboard.entries import Entry
from pedestrian_ext.harness.leaderboard.parallel import run_jobs
from pedestrian_ext.harness.leaderboard.records import PREDICTIONS
from pedestrian_ext.harness.leaderboard.rescoring import Sources, check_scores, predictions_of
from pedestrian_ext.harness.leaderboard.tables import Difference, Table

CACHE = "resamples-1"
WORTH_PROCESSES = 30e6  # bytes of predictions
BETTER, WORSE, NOISE, UNKNOWN = "better", "worse", "within noise", "no interval"


def add_differences(table: Table, sources: Sources) -> None:
    pairs = [(row, row.baseline) for row in table.rows if row.baseline]
    scores = [score for score in table.scores if score.has_interval]
    entries = list(dict.fromkeys(entry for pair in pairs for row in pair for entry in row.entries))
    resampled, images = _resampled(entries, scores, sources, table.notes), table.example.scored_on.images
    for row, baseline in pairs:
        for score in scores:
            ours, theirs, interval = row.mean(score), baseline.mean(score), None
            if ours is None or theirs is None:
                continue
            if all(entry in resampled for entry in row.entries + baseline.entries):
                sides = (
                    np.array([resampled[e][score.key] for e in side.entries]) for side in (row, baseline)
                )
                interval = difference_interval(next(sides), next(sides), images)
                if interval is None:
                    table.notes.append("No interval: too few images hold targets.")
            row.differences[score] = Difference(ours - theirs, interval, _verdict(interval, score))


def _verdict(interval: Interval | None, score: Score) -> str:
    if interval is None:
        return UNKNOWN
    if interval.low <= 0 <= interval.high:
        return NOISE
    return BETTER if (interval.high < 0) == score.lower_is_better else WORSE


def _resampled(
    entries: list[Entry], scores: list[Score], sources: Sources, notes: list[str]
) -> dict[Entry, Resampled]:
    """Each entry's scores on the resamples. They are kept by content, and serve every pair that it is in."""
    hashes = file_hashes(Path("/"), [str(entry.folder / PREDICTIONS) for entry in entries])
    results: dict[Entry, Resampled | str] = {}
    jobs = {}
    for entry, content in zip(entries, hashes.tolist(), strict=True):
        protocols = sorted({score.protocol for score in scores if score.key in entry.scores})
        data = entry.scored_on.fingerprint, entry.dataset.label_policy, block_count(entry.scored_on.images)
        key = cache.digest(content, data, protocols, RESAMPLES, __version__)
        try:
            path = predictions_of(entry)
            if not (known := cache.load(CACHE, key)):
                jobs[entry] = sources.annotations(entry), path, protocols, key
            results[entry] = known
        except InputError as error:
            results[entry] = str(error)
    is_long = sum(path.stat().st_size for _, path, _, _ in jobs.values()) > WORTH_PROCESSES
    results |= zip(jobs, run_jobs(_resample, list(jobs.values()), is_long), strict=True)

    confirmed = {}
    for entry, result in results.items():
        try:
            if isinstance(result, str):
                raise InputError(result)
            check_scores(entry, {key: float(values[0]) for key, values in result.items()})
            confirmed[entry] = result
        except InputError as error:
            notes.append(f"No interval: {error}")
    return confirmed


def _resample(annotations: Annotations, path: Path, protocols: list[str], key: str) -> Resampled | str:
    try:
        resamples = block_resamples(annotations.file_names.tolist())
        result = score_resamples(annotations, read_results(path, annotations), protocols, resamples)
    except (InputError, OSError) as error:
        return str(error)
    cache.save(CACHE, key, result)
    return result
