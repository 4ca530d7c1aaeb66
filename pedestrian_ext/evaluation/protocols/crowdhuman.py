"""CrowdHuman's AP, MR-2 and Jaccard index, as the CrowdDet scorer computes them."""

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Regions, clip
from pedestrian_ext.evaluation.curves import FPPI, Curve, Scores, log_average_miss_rate, plotted, trapezoids
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.jaccard import jaccard_index
from pedestrian_ext.evaluation.matching import Pairs, Rule, flags, match_free, overlaps
from pedestrian_ext.evaluation.tally import Resampled, Resamples, Tally
from pedestrian_ext.evaluation.truth import benchmark_people, person_label

RULE = Rule(strict=True, epsilon=1e-6)
KEYS = ("ap50", "mr2", "ji", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    annotations.require_sizes()
    label, truth = person_label(annotations), benchmark_people(annotations)
    entry: Scores = dict.fromkeys((*KEYS, "ji_threshold"))
    if not truth.ignored.all():
        entry = _score(truth, detections[detections.labels == label], curves)
    return entry | {"classes": {annotations.classes[label]: entry}}


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    annotations.require_sizes()
    truth, values = benchmark_people(annotations), np.full((2, len(resamples.counts)), np.nan)
    *_, tally = _match(truth, detections[detections.labels == person_label(annotations)])
    for number, draw in tally.draws(resamples):
        values[:, number] = _summary(draw.curve(), draw.images)
    return {"ap50": values[0], "mr2": values[1]}


def _match(truth: Annotations, detections: Detections) -> tuple[Detections, Regions, Pairs, Tally]:
    # The reference leaves equal scores in the order of the annotation file, not of the ids.
    found = detections.ranked(np.arange(len(truth)))
    found = found.with_boxes(clip(found.boxes, found.images, truth.sizes, inset=1))
    boxes = Regions(truth.owners, clip(truth.boxes, truth.owners, truth.sizes, inset=1))
    pairs = overlaps(found, boxes, RULE, truth.ignored)
    hits, counted = match_free(pairs, truth.ignored, len(found))
    return found, boxes, pairs, Tally.of(found, hits, counted, boxes.images[~truth.ignored])


def _summary(curve: Curve, images: int) -> tuple[float, float]:
    """AP and MR-2."""
    recall = curve.recall
    # The miss rate is read at the first point at or above each rate, unlike in every other benchmark.
    reached = np.append(recall, curve.final_recall)[np.searchsorted(curve.fppi(images), FPPI)]
    # No envelope, and nothing before the first point: N perfect detections give (N - 1) / N.
    return trapezoids(recall, curve.precision), log_average_miss_rate(reached)


def _score(truth: Annotations, detections: Detections, curves: bool) -> Scores:
    images, ignored = len(truth), truth.ignored
    found, boxes, pairs, tally = _match(truth, detections)
    covered = flags(overlaps(boxes, boxes[ignored], RULE, ignored[ignored]).found, len(boxes))
    ji, cut = jaccard_index(found, boxes, pairs, ignored, covered, images)
    curve = tally.curve()
    ap50, mr2 = _summary(curve, images)
    entry = {"ap50": ap50, "mr2": mr2, "ji": ji, "recall": curve.final_recall, "ji_threshold": cut}
    return entry | plotted([curve] if curves else [], images)
