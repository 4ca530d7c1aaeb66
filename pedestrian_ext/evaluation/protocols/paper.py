"""The rule behind both papers' tables, which is that of Ultralytics' validator up to 8.3."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Floats, Indices, Regions, clip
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
from pedestrian_ext.evaluation.detections import Detections, cap_notes, stable_order
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps, runs_of
from pedestrian_ext.evaluation.tally import Draw, Resampled, Resamples, Tally, class_mean

MIN_SCORE = 0.001
MAX_DETECTIONS = 300
RULE = Rule(epsilon=1e-7, last_wins=True)
# The validator works in float32, which decides on which side of a threshold an IoU such as 3/5 falls.
IOUS = np.linspace(0.5, 0.95, 10).astype(np.float32)
CONFIDENCES = np.linspace(0, 1, 1000)
SMOOTHING = 101
DETECTIONS_AT_ONCE = 1 << 16
KEYS = ("precision", "recall", "ap50", "ap")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    offered = detections[detections.scores > MIN_SCORE]
    people, (scores, _, labels, levels) = _match_all(annotations, offered)
    notes = cap_notes(len(offered) - len(scores), MAX_DETECTIONS)
    if unsized := np.count_nonzero((annotations.sizes <= 0).any(axis=1)):
        notes.append(f"{unsized} images are of unknown size, so their boxes are clipped only at 0.")

    classes: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in annotations.classes}
    traced, by_confidence = {}, []
    for label, name in enumerate(annotations.classes):
        if targets := int((people.labels == label).sum()):
            own = labels == label
            order = stable_order(-scores[own])
            ranked, reached = scores[own][order], levels[own][order]
            hits = [(reached & (1 << level)) > 0 for level in range(len(IOUS))]
            aps = [_average_precision(Curve.corners(ranked, hit, targets)) for hit in hits]
            classes[name].update(ap50=aps[0], ap=mean(aps))
            traced[name] = Curve.trace(ranked, hits[0], targets)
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


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    offered = detections[detections.scores > MIN_SCORE]
    people, (scores, images, labels, levels) = _match_all(annotations, offered)
    aps = np.full((len(annotations.classes), len(IOUS), len(resamples.counts)), np.nan)
    for label in np.unique(people.labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[stable_order(-scores[rows])]
        ranked, owners, reached = scores[rows], images[rows], levels[rows]
        for level in range(len(IOUS)):
            tally = Tally(ranked, owners, (reached & (1 << level)) > 0, people.owners[people.labels == label])
            for number, draw in tally.draws(resamples):
                aps[label, level, number] = _drawn_precision(draw)
    return {"ap50": class_mean(aps[:, 0]), "ap": class_mean(aps.mean(axis=1))}


def _match_all(annotations: Annotations, offered: Detections) -> tuple[Annotations, list[NDArray]]:
    """The targets, and the columns of ``_match`` for the whole split."""
    people = replace(annotations, source=None, unabridged=None).take_rows(~annotations.ignored)
    blocks = [_match(people, images, found) for images, found in _blocks(people, offered)]
    return people, [np.concatenate(column) for column in zip(*blocks, strict=True)]


def _blocks(people: Annotations, found: Detections) -> Iterator[tuple[Indices, Detections]]:
    """The images in order of id, a cacheful at a time, with their detections."""
    by_image = np.argsort(found.images, kind="stable")
    counts = np.bincount(found.images, minlength=len(people))
    starts, images = counts.cumsum() - counts, np.argsort(people.image_ids)
    cuts = np.flatnonzero(np.diff(counts[images].cumsum() // DETECTIONS_AT_ONCE)) + 1
    for block in np.split(images, cuts):
        part = found[by_image[runs_of(starts[block], counts[block])]]
        yield block, replace(part, images=np.arange(len(block)).repeat(counts[block]))


def _match(
    people: Annotations, images: Indices, found: Detections
) -> tuple[Floats, Indices, Indices, NDArray]:
    """The scores, images and labels of the detections that count, and a bit for each IoU that they hit."""
    truth, found = people.take_images(images), found.ranked(np.arange(len(images))).top(MAX_DETECTIONS)
    sizes = np.where(truth.sizes > 0, truth.sizes, np.inf)

    def placed(owners: Indices, labels: Indices, boxes: Floats) -> Regions:
        # Each class of each image is matched as an image of its own.
        return Regions(owners * len(truth.classes) + labels, clip(boxes.astype(np.float32), owners, sizes))

    targets = placed(truth.owners, truth.labels, truth.boxes)
    choices = best_choices(overlaps(placed(found.images, found.labels, found.boxes), targets, RULE))
    levels = np.zeros(len(found), np.uint16)
    for level, iou in enumerate(IOUS):
        choices = choices[choices.overlap >= iou]
        levels |= match_best(choices, truth.ignored, len(found))[0] * np.uint16(1 << level)
    return found.scores, images[found.images], found.labels, levels


def _average_precision(curve: Curve) -> float:
    if not len(curve.scores):
        return 0.0
    # The line from the last point down to (1, 0) earns area for people who were never found. That is why
    # this AP is higher than COCO's, and it is in every published figure.
    recall = np.concatenate([[0], curve.recall, [1]])
    precision = envelope(np.concatenate([[1], curve.precision, [0]]))
    return trapezoids(RECALLS, np.interp(RECALLS, recall, precision))


def _drawn_precision(draw: Draw) -> float:
    """``_average_precision`` without the curve: up to the last point, its line is a flight of steps."""
    hits = draw.copies.sum()
    recall, precision = hits / draw.targets, hits / max(hits + draw.false[-1], 1)
    tail = np.interp(RECALLS, [recall, 1], [precision, 0])
    return trapezoids(RECALLS, np.where(recall > RECALLS, draw.envelope_at_recalls(beyond=True), tail))


def _by_confidence(curve: Curve) -> Floats:
    """Precision and recall, interpolated between detections at each of ``CONFIDENCES``."""
    if not len(curve.scores):
        return np.zeros((2, len(CONFIDENCES)))
    falling = -curve.scores.astype(np.float32)
    precision = np.interp(-CONFIDENCES, falling, curve.precision, left=1)
    return np.stack([precision, np.interp(-CONFIDENCES, falling, curve.recall, left=0)])
