"""Pairs detections with annotated boxes, for a whole split at once.

Every protocol asks for a large overlap, so only a few pairs in a crowd can matter.
``overlaps`` lists those, and the two matching rules work on that list. Detections are given best first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices, Regions, area, intersection
from pedestrian_ext.evaluation.detections import Detections

PAIRS_AT_ONCE = 1 << 16  # small enough for the processor's cache
REACH = float(1 << 20)  # pixels; boxes further out are still paired correctly, only more slowly


@dataclass(frozen=True)
class Rule:
    """How one reference scorer measures overlap. They differ only in details that decide close calls."""

    least: float = 0.5
    strict: bool = False  # an overlap of exactly ``least`` is too little
    pad: int = 0  # added to every width and height
    epsilon: float = 0.0  # added to the denominator
    last_wins: bool = False  # which annotated box takes a detection that two overlap equally


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows of detections and of annotated boxes, with the overlap of each pair."""

    found: Indices
    truth: Indices
    overlap: Floats

    def __getitem__(self, rows: Indices | Flags) -> Pairs:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Pairs(self.found[rows], self.truth[rows], self.overlap[rows])


def overlaps(found: Detections | Regions, truth: Regions, rule: Rule, regions: Flags | None = None) -> Pairs:
    """The pairs whose IoU is enough, by detection and then by annotated box.

    For the boxes flagged as ``regions``, the measure is the share of the detection that lies inside them,
    and ``rule.least`` must be a half or more.
    """
    parts: list[tuple] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, found.boxes.dtype))]
    # With the images laid side by side and the centres sorted, each box's candidates are one run of rows.
    x = _along(found.images, (found.boxes[:, 0] + found.boxes[:, 2]) / 2)
    order = np.argsort(x)
    boxes = found.boxes.take(order, axis=0)
    for rows, columns in _candidates(x[order], (boxes[:, 1] + boxes[:, 3]) / 2, truth, rule.least):
        ours, theirs = boxes.take(rows, axis=0), truth.boxes.take(columns, axis=0)
        shared, own = intersection(ours, theirs, rule.pad), area(ours, rule.pad)
        whole = area(theirs, rule.pad) + own - shared
        if regions is not None:
            whole = np.where(regions[columns], own, whole)
        with np.errstate(invalid="ignore"):  # two empty boxes give NaN, which fails the test below
            overlap = shared / (whole + rule.epsilon)
        enough = np.flatnonzero(overlap > rule.least if rule.strict else overlap >= rule.least)
        parts.append((order[rows[enough]], columns[enough], overlap[enough]))
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs[np.argsort(pairs.found * len(truth) + (-pairs.truth if rule.last_wins else pairs.truth))]


def _along(images: Indices, x: Floats) -> Floats:
    return images * (4 * REACH) + x.clip(-REACH, REACH)


def _candidates(x: Floats, y: Floats, truth: Regions, least: float) -> Iterator[tuple[Indices, Indices]]:
    """Batches of pairs in which the detection's centre lies in the annotated box, give or take a pixel.

    A box that holds half of a detection holds its centre, so no pair that matters is lost.
    """
    near, far = truth.boxes[:, :2], truth.boxes[:, 2:]
    # Below a half, the centre can be outside by 0.5 - least of a side that is up to 1 / least of the box's.
    margins = 1 + max(0.5 / least - 1, 0) * (far - near + 1)
    (left, top), (right, bottom) = (near - margins).T, (far + margins).T
    firsts = np.searchsorted(x, _along(truth.images, left), side="left")
    counts = np.maximum(np.searchsorted(x, _along(truth.images, right), side="right") - firsts, 0)
    cuts = np.flatnonzero(np.diff(counts.cumsum() // PAIRS_AT_ONCE)) + 1
    for start, stop in pairwise([0, *cuts, len(truth)]):
        runs = counts[start:stop]
        places = runs_of(firsts[start:stop], runs)
        heights = y[places]
        level = (heights >= top[start:stop].repeat(runs)) & (heights <= bottom[start:stop].repeat(runs))
        rows = np.flatnonzero(level)
        yield places[rows], np.arange(start, stop).repeat(runs)[rows]


def runs_of(starts: Indices, lengths: Indices) -> Indices:
    """The ranges of these starts and lengths, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def flags(rows: Indices | list[int], length: int) -> Flags:
    marked = np.zeros(length, bool)
    marked[rows] = True
    return marked


def best_choices(pairs: Pairs) -> Pairs:
    """Each detection's pair of highest overlap; of equals, the first listed."""
    best = np.zeros(pairs.found.max(initial=0) + 1, pairs.overlap.dtype)
    np.maximum.at(best, pairs.found, pairs.overlap)
    rows = np.flatnonzero(pairs.overlap == best[pairs.found])
    return pairs[rows[np.diff(pairs.found[rows], prepend=-1) != 0]]


def match_best(choices: Pairs, ignored: Flags, detections: int) -> tuple[Flags, Flags]:
    """VOC's rule: a target goes to the first detection that chose it, and the others get no second choice.

    Returns the hits, and the detections that count. One that chose an ignored box does not.
    """
    winners = np.full(len(ignored), detections)
    np.minimum.at(winners, choices.truth, choices.found)
    hits = flags(winners[(winners < detections) & ~ignored], detections)
    return hits, ~flags(choices.found[ignored[choices.truth]], detections)


def match_free(pairs: Pairs, ignored: Flags, detections: int) -> tuple[Flags, Flags]:
    """COCO's and Caltech's rule: each detection in turn takes the free target that it overlaps most.

    Returns the hits, and the detections that count. One without a target does not count if it is paired
    with an ignored box, which any number may share.
    """
    on_region = ignored[pairs.truth]
    excused, pairs = flags(pairs.found[on_region], detections), pairs[~on_region]
    # A target's first suitor is sure of it if it prefers no other. In a crowd that settles most pairs.
    choices, first = best_choices(pairs), np.full(len(ignored), detections)
    np.minimum.at(first, pairs.truth, pairs.found)
    sure = choices[first[choices.truth] == choices.found]
    hits, taken = flags(sure.found, detections), flags(sure.truth, len(ignored))
    pairs = pairs[~hits[pairs.found] & ~taken[pairs.truth]]
    # Each other choice depends on those before it. One plain pass stays linear however the boxes are piled.
    order = np.lexsort((-pairs.overlap, pairs.found))
    for detection, target in zip(pairs.found[order].tolist(), pairs.truth[order].tolist(), strict=True):
        if not (taken[target] or hits[detection]):
            taken[target] = hits[detection] = True
    return hits, hits | ~excused
