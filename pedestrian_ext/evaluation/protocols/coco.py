"""COCO's box AP, counting 1,000 detections per image and class in every figure."""

from collections.abc import Iterator

import hotcoco
import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Flags, Floats, Regions, to_xywh
from pedestrian_ext.evaluation.curves import Curve, Scores, class_means, with_class_curves
from pedestrian_ext.evaluation.detections import Detections, cap_notes
from pedestrian_ext.evaluation.matching import Rule, match_free, overlaps
from pedestrian_ext.evaluation.tally import Resampled, Resamples, Tally, class_mean
from pedestrian_ext.evaluation.truth import class_rows, regions_of

MAX_DETECTIONS = 1000
RULE = Rule(last_wins=True)
IOUS = np.linspace(0.5, 0.95, 10)
SIZES = ("small", "medium", "large")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    table = _precision_table(annotations, detections)
    traced, lost = _trace(annotations, detections)
    threshold = _best_threshold(list(traced.values()))
    classes = {
        name: _operating_point(traced.get(name), threshold) | _summary(table[:, :, label, 0])
        for label, name in enumerate(annotations.classes)
    }
    result = class_means(classes, ("precision", "recall")) | _summary(table[..., 0])
    result |= {"threshold": threshold, "classes": classes, "notes": cap_notes(lost, MAX_DETECTIONS)}
    result["subsets"] = {name: _summary(table[..., size]) for size, name in enumerate(SIZES, start=1)}
    return with_class_curves(result, traced, len(annotations)) if curves else result


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    aps = np.full((len(annotations.classes), len(IOUS), len(resamples.counts)), np.nan)
    for label, _, tallies in _tallies(annotations, detections):
        for level, tally in enumerate(tallies):
            for number, draw in tally.draws(resamples):
                aps[label, level, number] = draw.envelope_at_recalls().mean()
    return {"ap50": class_mean(aps[:, 0]), "ap": class_mean(aps.mean(axis=1))}


def _precision_table(annotations: Annotations, found: Detections) -> Floats:
    """Precision by IoU, recall, class and size (all, then ``SIZES``); -1 where there is no target."""
    # pycocotools settles equal scores by image id, so the numbers given out here keep the ids' order.
    numbers = np.argsort(np.argsort(annotations.image_ids))
    labels = range(len(annotations.classes))
    images = [{"id": n, "width": 1, "height": 1} for n in range(len(annotations))]  # only masks need sizes
    categories = [{"id": label, "name": str(label)} for label in labels]
    by_class = [class_rows(annotations, label) for label in labels]
    rows = np.concatenate(by_class)
    xywh = to_xywh(annotations.boxes[rows])
    truth = hotcoco.COCO.from_arrays(
        images,
        categories,
        numbers[annotations.owners[rows]],
        np.repeat(labels, [len(part) for part in by_class]),
        xywh,
        area=xywh[:, 2] * xywh[:, 3] if annotations.areas is None else annotations.areas[rows],
        iscrowd=annotations.ignored[rows],
    )
    results = np.column_stack([numbers[found.images], to_xywh(found.boxes), found.scores, found.labels])
    evaluation = hotcoco.COCOeval(truth, truth.load_res(results), "bbox")
    evaluation.params.max_dets = [MAX_DETECTIONS]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    return np.asarray(evaluation.eval["precision"])[..., 0]


def _summary(table: Floats) -> Scores:
    parts = {"ap50": table[0], "ap75": table[5], "ap": table}
    return {key: float(part[part >= 0].mean()) if (part >= 0).any() else None for key, part in parts.items()}


def _trace(annotations: Annotations, detections: Detections) -> tuple[dict[str, Curve], int]:
    """Each class's whole curve at IoU 0.5 (hotcoco keeps 101 points), and how many the limit left out."""
    traced, lost = {}, 0
    for label, left_out, tallies in _tallies(annotations, detections):
        traced[annotations.classes[label]] = next(tallies).curve()
        lost += left_out
    return traced, lost


def _tallies(annotations: Annotations, detections: Detections) -> Iterator[tuple[int, int, Iterator[Tally]]]:
    """Each class that has targets, how many detections the limit left out, and its tally at each IoU."""
    ranked, boxes = detections.ranked(annotations.image_ids), regions_of(annotations)
    for label in range(len(annotations.classes)):
        rows = class_rows(annotations, label)
        ignored = annotations.ignored[rows]
        if not ignored.all():
            offered = ranked[ranked.labels == label]
            found = offered.top(MAX_DETECTIONS)
            yield label, len(offered) - len(found), _levels(found, boxes[rows], ignored)


def _levels(found: Detections, truth: Regions, ignored: Flags) -> Iterator[Tally]:
    pairs = overlaps(found, truth, RULE, ignored)
    for iou in IOUS:
        pairs = pairs[pairs.overlap >= iou]
        yield Tally.of(found, *match_free(pairs, ignored, len(found)), truth.images[~ignored])


def _best_threshold(curves: list[Curve]) -> float | None:
    """The highest score at which the classes' mean F1 peaks. Only a hit's score can be a peak."""
    scores = [curve.scores[np.diff(curve.hits, prepend=0) > 0] for curve in curves]
    thresholds = np.unique(np.concatenate([[], *scores]))[::-1]
    f1 = np.zeros(len(thresholds))
    for curve in curves:
        hits, counted = curve.at(thresholds)
        f1 += 2 * hits / (counted + curve.targets)
    return float(thresholds[f1.argmax()]) if len(thresholds) else None


def _operating_point(curve: Curve | None, threshold: float | None) -> Scores:
    if curve is None:
        return {"precision": None, "recall": None}
    (hits,), (counted,) = curve.at(np.array([np.inf if threshold is None else threshold]))
    return {"precision": float(hits / max(counted, 1)), "recall": float(hits / curve.targets)}
