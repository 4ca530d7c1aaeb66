"""The people whom a model did find, before NMS removed their boxes."""

from dataclasses import dataclass

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.analysis.outcomes import Outcomes, near_people
from pedestrian_ext.evaluation.boxes import Flags, Indices, area, intersection
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import best_choices
from pedestrian_ext.evaluation.protocols.coco import RULE


@dataclass(frozen=True, eq=False)
class Suppressed:
    """The missed people who had a box before NMS, each with the best such box."""

    rows: Indices  # of the annotations
    boxes: Detections
    by_neighbour: Flags  # The box that was kept in its place went to another person.


def on_people(annotations: Annotations, removed: Detections) -> tuple[Indices, Detections]:
    """The people for whom NMS removed a good box, and the best one of each.

    A box is good for the person of its class whom it overlaps most, at IoU 0.5 or more. So a repeat of
    someone's box is no credit for the person hidden behind them.
    """
    pairs = near_people(annotations, removed, RULE)
    pairs = best_choices(pairs[removed.labels[pairs.found] == annotations.labels[pairs.truth]])
    pairs = pairs[np.argsort(-removed.scores[pairs.found], kind="stable")]
    rows, first = np.unique(pairs.truth, return_index=True)
    return rows, removed[pairs.found[first]]


def suppressed(outcomes: Outcomes, removed: Detections) -> Suppressed:
    """``removed`` are the boxes that NMS removed. Those that ``on_people`` keeps of them are enough."""
    rows, best = on_people(outcomes.annotations, removed)
    missed = outcomes.missed()[rows]
    rows, best, found = rows[missed], best[missed], outcomes.found
    by_image = np.argsort(found.images, kind="stable")
    starts = np.searchsorted(found.images[by_image], np.arange(len(outcomes.annotations) + 1))
    hits, by_neighbour = outcomes.hits, np.zeros(len(rows), bool)
    for n, image in enumerate(best.images.tolist()):
        kept = by_image[starts[image] : starts[image + 1]]
        kept = kept[(found.labels[kept] == best.labels[n]) & (found.scores[kept] >= best.scores[n])]
        if len(kept):
            box, others = best.boxes[n : n + 1], found.boxes[kept]
            shared = intersection(box, others)
            by_neighbour[n] = hits[kept[(shared / (area(box) + area(others) - shared)).argmax()]]
    return Suppressed(rows, best, by_neighbour)
