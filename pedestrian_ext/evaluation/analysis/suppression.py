"""The people whom a model did find, before NMS removed their boxes."""

from dataclasses import dataclass

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.analysis.outcomes import NOBODY, Outcomes, near_people
from pedestrian_ext.evaluation.boxes import Flags, Indices, area, intersection
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import best_choices
from pedestrian_ext.evaluation.protocols.coco import RULE


@dataclass(frozen=True, eq=False)
class Suppressed:
    """The missed people who had a box before NMS, each with the best such box."""

    rows: Indices  # of the annotations
    boxes: Detections
    rivals: Indices  # the detection that was kept in each box's place
    by_neighbour: Flags  # That detection went to another person.


def on_people(annotations: Annotations, candidates: Detections) -> tuple[Indices, Detections]:
    """The people who have a good box among the candidates, and the best one of each.

    A box is good for the person of its class whom it overlaps most, at IoU 0.5 or more. So a repeat of
    someone's box is no credit for the person hidden behind them.
    """
    pairs = near_people(annotations, candidates, RULE)
    pairs = best_choices(pairs[candidates.labels[pairs.found] == annotations.labels[pairs.truth]])
    pairs = pairs[np.argsort(-candidates.scores[pairs.found], kind="stable")]
    rows, first = np.unique(pairs.truth, return_index=True)
    return rows, candidates[pairs.found[first]]


def suppressed(outcomes: Outcomes, candidates: Detections, lowered: bool = False) -> Suppressed:
    """``candidates`` are the boxes that went into NMS, or what ``on_people`` keeps of them.

    A good box that came out again would have been a hit, so a missed person's was removed. Where scores are
    ``lowered`` on the way, the box that removed it may have ended below it.
    """
    rows, best = on_people(outcomes.annotations, candidates)
    missed = outcomes.missed()[rows]
    rows, best, found = rows[missed], best[missed], outcomes.found
    by_image = np.argsort(found.images, kind="stable")
    starts = np.searchsorted(found.images[by_image], np.arange(len(outcomes.annotations) + 1))
    rivals = np.full(len(rows), NOBODY)
    for n, image in enumerate(best.images.tolist()):
        kept = by_image[starts[image] : starts[image + 1]]
        # The same model on another machine gives scores that differ in their last digits.
        if len(kept := kept[lowered | (found.scores[kept] >= best.scores[n] * (1 - 1e-4))]):
            box, others = best.boxes[n : n + 1], found.boxes[kept]
            shared = intersection(box, others)
            iou = shared / (area(box) + area(others) - shared)
            # NMS works within a class, unless it is set not to.
            rivals[n] = kept[(iou + (iou > 0) * (found.labels[kept] == best.labels[n])).argmax()]
    return Suppressed(rows, best, rivals, np.append(outcomes.hits, False)[rivals])
