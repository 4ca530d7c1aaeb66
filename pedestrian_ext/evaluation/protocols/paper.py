"""The rule behind both papers' tables, which is that of Ultralytics' validator up to 8.3."""

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Floats, Regions, clip
from pedestrian_ext.evaluation.curves import (
    RECALLS,
    Curve,
    Scores,
    class_means,
    envelope,
    mean,
    trapezoids,
    with_class_curves,
)
from pedestrian_ext.evaluation.detections import Detections, cap_notes
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps

MIN_SCORE = 0.001
MAX_DETECTIONS = 300
RULE = Rule(epsilon=1e-7, last_wins=True)
# The validator works in float32, which decides on which side of a threshold an IoU such as 3/5 falls.
IOUS = np.linspace(0.5, 0.95, 10).astype(np.float32)
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101
KEYS = ("precision", "recall", "ap50", "ap")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    offered = detections[detections.scores > MIN_SCORE]
    found = offered.ranked(annotations.image_ids).top(MAX_DETECTIONS)
    notes = cap_notes(len(offered) - len(found), MAX_DETECTIONS)
    if unsized := np.count_nonzero((annotations.sizes <= 0).any(axis=1)):
        notes.append(f"{unsized} images are of unknown size, so their boxes are clipped only at 0.")
    sizes = np.where(annotations.sizes > 0, annotations.sizes, np.inf)
    found = found.with_boxes(clip(found.boxes.astype(np.float32), found.images, sizes))
    rows = Regions(annotations.owners, clip(annotations.boxes.astype(np.float32), annotations.owners, sizes))

    classes: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in annotations.classes}
    traced, by_confidence = {}, []
    for label, name in enumerate(annotations.classes):
        targets = rows[(annotations.labels == label) & ~annotations.ignored]
        if len(targets):
            traced[name], aps = _match(found[found.labels == label], targets)
            classes[name].update(ap50=aps[0], ap=mean(aps))
            by_confidence.append(_by_confidence(traced[name]))

    threshold = None
    if traced:
        precision, recall = np.stack(by_confidence, axis=1)
        f1 = (2 * precision * recall / (precision + recall + 1e-16)).mean(axis=0)
        padded = np.pad(f1, SMOOTHING // 2, mode="edge")
        best = np.convolve(padded, np.full(SMOOTHING, 1 / SMOOTHING), mode="valid").argmax()
        threshold = float(CONFIDENCES[best]) if f1.any() else None
        for name, p, r in zip(traced, precision[:, best], recall[:, best], strict=True):
            classes[name].update(precision=float(p), recall=float(r))
    result = class_means(classes, KEYS) | {"threshold": threshold, "classes": classes, "notes": notes}
    return with_class_curves(result, traced, len(annotations)) if curves else result


def _match(found: Detections, targets: Regions) -> tuple[Curve, list[float]]:
    """One class's curve at IoU 0.5, and its AP at each IoU."""
    choices = best_choices(overlaps(found, targets, RULE))
    hits = []
    for iou in IOUS:
        choices = choices[choices.overlap >= iou]
        hits.append(match_best(choices, np.zeros(len(targets), bool), len(found))[0])
    aps = [_average_precision(Curve.corners(found.scores, hit, len(targets))) for hit in hits]
    return Curve.trace(found.scores, hits[0], len(targets)), aps


def _average_precision(curve: Curve) -> float:
    if not len(curve.scores):
        return 0.0
    # The line from the last point down to (1, 0) earns area for people who were never found. That is why
    # this AP is higher than COCO's, and it is in every published figure.
    recall = np.concatenate([[0], curve.recall, [1]])
    precision = envelope(np.concatenate([[1], curve.precision, [0]]))
    return trapezoids(RECALLS, np.interp(RECALLS, recall, precision))


def _by_confidence(curve: Curve) -> Floats:
    """Precision and recall, interpolated between detections at each of ``CONFIDENCES``."""
    if not len(curve.scores):
        return np.zeros((2, len(CONFIDENCES)))
    falling = -curve.scores.astype(np.float32)
    precision = np.interp(-CONFIDENCES, falling, curve.precision, left=1)
    return np.stack([precision, np.interp(-CONFIDENCES, falling, curve.recall, left=0)])
