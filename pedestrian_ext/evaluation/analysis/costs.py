"""The AP50 that each kind of error costs: what the score gains if that kind alone is put right.

As in TIDE, a poor box or a wrong class becomes a hit if it is the best one on a missed person and goes away
if not, other false detections go away, and people who were never found leave the count. A person whom NMS
removed gets their box back, at its own score.
"""

from typing import Any

import numpy as np

from pedestrian_ext.evaluation.analysis.outcomes import Kind, Outcomes, first_for_each
from pedestrian_ext.evaluation.analysis.suppression import Suppressed
from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices
from pedestrian_ext.evaluation.curves import RECALLS, Curve, envelope
from pedestrian_ext.evaluation.matching import flags

MENDABLE = (Kind.POOR_BOX, Kind.WRONG_CLASS)
OF_SEVERAL_CLASSES = (Kind.WRONG_CLASS, Kind.WRONG_CLASS_AND_BOX)


def ap50(outcomes: Outcomes) -> float:
    counted = outcomes.kinds != Kind.EXCUSED
    return _mean_ap(outcomes, outcomes.hits[counted], outcomes.found.labels[counted])


def error_costs(outcomes: Outcomes, threshold: float, lost: Suppressed | None = None) -> dict[str, Any]:
    """Each kind's ``count`` and ``ap50_cost``, and for false detections how many reach ``threshold``."""
    annotations, found, kinds, rows = outcomes.annotations, outcomes.found, outcomes.kinds, outcomes.rows
    base, hits, counted = ap50(outcomes), outcomes.hits, kinds != Kind.EXCUSED
    mended = _mended(outcomes)
    errors: dict[str, dict[str, Any]] = {}
    for kind in list(Kind)[Kind.DUPLICATE :]:
        if kind in OF_SEVERAL_CLASSES and len(annotations.classes) == 1:
            continue
        own = kinds == kind
        gained, labels = own & mended, found.labels.copy()
        labels[gained] = annotations.labels[rows[gained]]
        kept = (counted & ~own) | gained
        errors[kind.name.lower()] = {
            "count": int(own.sum()),
            "above_threshold": int((found.scores[own] >= threshold).sum()),
            "ap50_cost": _mean_ap(outcomes, (hits | gained)[kept], labels[kept]) - base,
        }

    hits, scores, labels = hits[counted], found.scores[counted], found.labels[counted]
    if lost is not None:
        errors["removed_by_nms"] = {
            "count": len(lost.rows),
            "by_neighbour": int(lost.by_neighbour.sum()),
            "ap50_cost": _mean_ap(outcomes, *_restored(hits, scores, labels, lost)) - base,
        }
    never = fates(outcomes, threshold, lost)["never_found"]
    cost = _mean_ap(outcomes, hits, labels, without=never) - base
    return errors | {"never_found": {"count": int(never.sum()), "ap50_cost": cost}}


def fates(outcomes: Outcomes, threshold: float, lost: Suppressed | None = None) -> dict[str, Flags]:
    """(B,) flags that put each person in exactly one group: the first that fits."""
    annotations, mended = outcomes.annotations, _mended(outcomes)
    count = len(annotations.boxes)
    groups = {"found": ~outcomes.missed(threshold), "below_threshold": ~outcomes.missed()}
    if lost is not None:
        groups["removed_by_nms"] = flags(lost.rows, count)
    for kind in MENDABLE[: len(annotations.classes)]:
        groups[kind.name.lower()] = flags(outcomes.rows[mended & (outcomes.kinds == kind)], count)
    groups["never_found"] = np.ones(count, bool)
    left = ~annotations.ignored
    for name, group in groups.items():
        groups[name], left = group & left, left & ~group
    return groups


def _mended(outcomes: Outcomes) -> Flags:
    """(D,) the false detections that would be hits with a better box or the right class."""
    chosen = np.isin(outcomes.kinds, MENDABLE)
    chosen[chosen] = outcomes.missed()[outcomes.rows[chosen]]
    return first_for_each(outcomes.rows, chosen)


def _restored(hits: Flags, scores: Floats, labels: Indices, lost: Suppressed) -> tuple[Flags, Indices]:
    back = lost.boxes[np.argsort(-lost.boxes.scores, kind="stable")]
    places = np.searchsorted(-scores, -back.scores, side="right")
    return np.insert(hits, places, True), np.insert(labels, places, back.labels)


def _mean_ap(outcomes: Outcomes, hits: Flags, labels: Indices, without: Flags | None = None) -> float:
    """COCO's AP of detections that count, best first, over the classes that have people."""
    annotations = outcomes.annotations
    people, aps = ~annotations.ignored, []
    for label in np.unique(annotations.labels[people]):
        targets = people & (annotations.labels == label)
        count = int((targets if without is None else targets & ~without).sum())
        if not count:  # None of the class was ever found, so that is all that is wrong with it.
            aps.append(1.0)
            continue
        own = hits[labels == label]
        curve = Curve.corners(np.zeros(len(own)), own, count)
        aps.append(np.append(envelope(curve.precision), 0)[np.searchsorted(curve.recall, RECALLS)].mean())
    return float(np.mean(aps))
