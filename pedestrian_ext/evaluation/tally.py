"""Matched detections that remember their images, so that a resampled split needs no matching of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices
from pedestrian_ext.evaluation.curves import RECALLS, Curve, envelope
from pedestrian_ext.evaluation.detections import Detections

POINTS_AT_ONCE = 1 << 22
Resampled = dict[str, Floats]  # (R,) by key: a score of each resample, NaN where it has no target


@dataclass(frozen=True, eq=False)
class Resamples:
    """R resamples of a split whose I images are drawn in G groups."""

    groups: Indices  # (I,) each image's group
    counts: Indices  # (R, G) how many copies of each group a resample holds


@dataclass(frozen=True, eq=False)
class Draw:
    """One resample of a tally with H hits. The copies of a detection follow one another in the ranking."""

    copies: Indices  # (H,) of each hit
    false: Floats  # (H + 1,) false positives ahead of each hit, and then in all
    targets: int
    images: int

    def envelope_at_recalls(self, beyond: bool = False) -> Floats:
        """The highest precision from each of ``RECALLS`` on, or only ``beyond`` it."""
        hits = self.copies.cumsum().astype(np.float64)
        precision = np.zeros(len(hits) + 1)
        np.divide(hits, np.maximum(hits + self.false[:-1], 1), out=precision[:-1])
        places = np.searchsorted(hits / self.targets, RECALLS, side="right" if beyond else "left")
        return envelope(np.maximum.reduceat(precision, places))

    def curve(self) -> Curve:
        """The first point, and those at either end of each run of equal recall. It has no scores."""
        false = np.append(self.false[:-1].repeat(self.copies), self.false[-1])
        hits = np.arange(2 * len(false)) // 2
        counted = hits + np.append(min(false[0], 1), false.repeat(2)[:-1])
        empty = np.count_nonzero(counted[:2] == 0)
        return Curve(np.zeros(len(hits) - empty), hits[empty:], counted[empty:], self.targets)


@dataclass(frozen=True, eq=False)
class Tally:
    """One class's detections that count, best first."""

    scores: Floats
    images: Indices
    hits: Flags
    targets: Indices  # the image of each target

    @classmethod
    def of(cls, found: Detections, hits: Flags, counted: Flags, targets: Indices) -> Tally:
        return cls(found.scores[counted], found.images[counted], hits[counted], targets)

    def curve(self) -> Curve:
        return Curve.trace(self.scores, self.hits, len(self.targets))

    def draws(self, resamples: Resamples) -> Iterator[tuple[int, Draw]]:
        """The resamples that hold a target, each with its number."""
        counts, size = resamples.counts, resamples.counts.shape[1]
        groups = resamples.groups.take(self.images)
        owners = groups[self.hits]
        # Most detections are false, and all that matters is how many of each group are ahead of each hit.
        cells = (groups * (len(owners) + 1) + self.hits.cumsum())[~self.hits]
        gaps = np.bincount(cells, minlength=size * (len(owners) + 1)).reshape(size, -1)
        exact: type = np.float32 if len(cells) * counts.max() < 2**24 else np.float64
        ahead: Floats = gaps.cumsum(axis=1, out=gaps).astype(exact)
        targets = counts @ np.bincount(resamples.groups[self.targets], minlength=size)
        images = counts @ np.bincount(resamples.groups, minlength=size)
        usable, step = np.flatnonzero(targets), max(POINTS_AT_ONCE // ahead.shape[1], 16)
        for numbers in np.split(usable, range(step, len(usable), step)):
            for number, false in zip(numbers.tolist(), counts[numbers].astype(exact) @ ahead, strict=True):
                yield number, Draw(counts[number].take(owners), false, targets[number], images[number])


def class_mean(values: Floats) -> Floats:
    """The mean over the first axis of the values that are not NaN."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
