"""CrowdHuman's AP, MR-2 and Jaccard index, as the CrowdDet scorer computes them."""

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Regions, clip
from pedestrian_ext.evaluation.curves import FPPI, Curve, Scores, log_average_miss_rate, plotted, trapezoids
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.jaccard import jaccard_index
from pedestrian_ext.evaluation.matching import Rule, flags, match_free, overlaps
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


def _score(truth: Annotations, detections: Detections, curves: bool) -> Scores:
    images, ignored = len(truth), truth.ignored
    # The reference leaves equal scores in the order of the annotation file, not of the ids.
    found = detections.ranked(np.arange(images))
    found = found.with_boxes(clip(found.boxes, found.images, truth.sizes, inset=1))
    boxes = Regions(truth.owners, clip(truth.boxes, truth.owners, truth.sizes, inset=1))
    pairs = overlaps(found, boxes, RULE, ignored)
    hits, counted = match_free(pairs, ignored, len(found))
    curve = Curve.trace(found.scores[counted], hits[counted], int((~ignored).sum()))

    covered = flags(overlaps(boxes, boxes[ignored], RULE, ignored[ignored]).found, len(boxes))
    ji, cut = jaccard_index(found, boxes, pairs, ignored, covered, images)
    # The miss rate is read at the first point at or above each rate, unlike in every other benchmark.
    reached = np.append(curve.recall, curve.final_recall)[np.searchsorted(curve.fppi(images), FPPI)]
    entry = {
        # No envelope, and nothing before the first point: N perfect detections give (N - 1) / N.
        "ap50": trapezoids(curve.recall, curve.precision),
        "mr2": log_average_miss_rate(reached),
        "ji": ji,
        "recall": curve.final_recall,
        "ji_threshold": cut,
    }
    return entry | plotted([curve] if curves else [], images)
