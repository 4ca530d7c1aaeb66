"""Pascal VOC's AP since 2010: the whole area under the envelope, with difficult boxes excused."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.curves import Scores, class_means, with_class_curves
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps
from pedestrian_ext.evaluation.tally import Resampled, Resamples, Tally, class_mean
from pedestrian_ext.evaluation.truth import class_rows, regions_of

RULE = Rule(pad=1)
KEYS = ("ap50", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    traced = {name: tally.curve() for name, tally in _tallies(annotations, detections)}
    classes: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in annotations.classes}
    for name, curve in traced.items():
        classes[name] = {"ap50": curve.area_under_envelope(), "recall": curve.final_recall}
    result = class_means(classes, KEYS) | {"classes": classes}
    return with_class_curves(result, traced, len(annotations)) if curves else result


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    aps = np.full((len(annotations.classes), len(resamples.counts)), np.nan)
    for row, (_, tally) in enumerate(_tallies(annotations, detections)):
        for number, draw in tally.draws(resamples):
            aps[row, number] = draw.curve().area_under_envelope()
    return {"ap50": class_mean(aps)}


def _tallies(annotations: Annotations, detections: Detections) -> Iterator[tuple[str, Tally]]:
    truth = annotations.unabridged or annotations
    rule = replace(RULE, pad=0) if truth.inclusive else RULE  # such boxes already have their extra pixel
    ranked, boxes = detections.ranked(truth.image_ids), regions_of(truth)
    for label, name in enumerate(truth.classes):
        rows = class_rows(truth, label)
        ignored = truth.ignored[rows]
        if not ignored.all():
            found = ranked[ranked.labels == label]
            hits, counted = match_best(best_choices(overlaps(found, boxes[rows], rule)), ignored, len(found))
            yield name, Tally.of(found, hits, counted, boxes.images[rows[~ignored]])
