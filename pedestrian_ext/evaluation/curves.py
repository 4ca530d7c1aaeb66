"""Curves of hits against detections, and the summaries that several protocols take from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices

Scores = dict[str, Any]

RECALLS = np.linspace(0, 1, 101)
# Caltech's nine rates of false positives per image, rounded as the CrowdHuman and CityPersons scorers do.
FPPI = np.logspace(-2, 0, 9).round(4)
PLOTTED_FPPI = np.logspace(-3, 1, 41)


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's running totals as the score falls. There is at least one target, and no empty point."""

    scores: Floats
    hits: Indices
    counted: Indices  # hits and false positives
    targets: int

    @classmethod
    def trace(cls, scores: Floats, hits: Flags, targets: int) -> Curve:
        """One point for each detection."""
        return cls(scores, hits.cumsum(), np.arange(1, len(hits) + 1), targets)

    @classmethod
    def corners(cls, scores: Floats, hits: Flags, targets: int) -> Curve:
        """Only the points at either end of a run of equal recall, which settle every area."""
        turning = hits.copy()
        turning[:-1] |= hits[1:]
        turning[-1:] = True
        rows = np.flatnonzero(turning)
        return cls(scores[rows], hits[rows].cumsum(), rows + 1, targets)

    @property
    def precision(self) -> Floats:
        return self.hits / self.counted

    @property
    def recall(self) -> Floats:
        return self.hits / self.targets

    @property
    def final_recall(self) -> float:
        return float(self.hits[-1] / self.targets) if len(self.hits) else 0.0

    def fppi(self, images: int) -> Floats:
        return (self.counted - self.hits) / images

    def at(self, thresholds: Floats) -> tuple[Indices, Indices]:
        """The hits and the counted detections that score at least each threshold."""
        reached = np.searchsorted(-self.scores, -thresholds, side="right")
        return np.append(0, self.hits)[reached], np.append(0, self.counted)[reached]

    def recall_within(self, rates: Floats, images: int, otherwise: float = 0.0) -> Floats:
        """The recall at the last point at or below each rate of false positives per image."""
        return np.append(otherwise, self.recall)[np.searchsorted(self.fppi(images), rates, side="right")]

    def area_under_envelope(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ envelope(self.precision))


def envelope(precision: Floats) -> Floats:
    """Each precision raised to the highest that follows it."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def trapezoids(x: Floats, y: Floats) -> float:
    return float((np.diff(x) * (y[1:] + y[:-1])).sum() / 2)


def log_average_miss_rate(recalls: Floats) -> float:
    return float(np.prod(1 - recalls) ** (1 / len(recalls)))


def mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are defined."""
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def class_means(classes: dict[str, Scores], keys: Iterable[str]) -> Scores:
    return {key: mean(entry[key] for entry in classes.values()) for key in keys}


def with_subsets(subsets: dict[str, Scores], headline: str, name: str) -> Scores:
    """The result of a one-class benchmark, which is quoted by its ``headline`` subset."""
    return subsets[headline] | {"classes": {name: dict(subsets[headline])}, "subsets": subsets}


def with_class_curves(result: Scores, curves: dict[str, Curve], images: int) -> Scores:
    classes = result["classes"] | {
        name: result["classes"][name] | plotted([curve], images) for name, curve in curves.items()
    }
    return result | {"classes": classes} | plotted(list(curves.values()), images)


def plotted(curves: Sequence[Curve], images: int) -> Scores:
    """The mean of some curves at a few fixed points, as the ``curves`` entry of a result."""
    if not curves:
        return {}
    precision = [np.append(envelope(c.precision), 0)[np.searchsorted(c.recall, RECALLS)] for c in curves]
    missed = [1 - curve.recall_within(PLOTTED_FPPI, images) for curve in curves]

    def compact(*rows: Floats) -> list[float]:
        return np.mean(rows, axis=0).round(5).tolist()

    return {
        "curves": {
            "pr": {"recall": compact(RECALLS), "precision": compact(*precision)},
            "mr": {"fppi": compact(PLOTTED_FPPI), "miss_rate": compact(*missed)},
        }
    }
