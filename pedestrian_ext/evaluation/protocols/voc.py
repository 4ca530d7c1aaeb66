"""Pascal VOC's AP since 2010: the whole area under the envelope, with difficult boxes excused."""

from dataclasses import replace

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.curves import Curve, Scores, class_means, with_class_curves
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps
from pedestrian_ext.evaluation.truth import class_rows, regions_of

RULE = Rule(pad=1)
KEYS = ("ap50", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    truth = annotations.unabridged or annotations
    rule = replace(RULE, pad=0) if truth.inclusive else RULE  # such boxes already have their extra pixel
    ranked, boxes, traced = detections.ranked(truth.image_ids), regions_of(truth), {}
    classes: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in truth.classes}
    for label, name in enumerate(truth.classes):
        rows = class_rows(truth, label)
        ignored = truth.ignored[rows]
        if not ignored.all():
            found = ranked[ranked.labels == label]
            hits, counted = match_best(best_choices(overlaps(found, boxes[rows], rule)), ignored, len(found))
            traced[name] = curve = Curve.trace(found.scores[counted], hits[counted], int((~ignored).sum()))
            classes[name] = {"ap50": curve.area_under_envelope(), "recall": curve.final_recall}
    result = class_means(classes, KEYS) | {"classes": classes}
    return with_class_curves(result, traced, len(truth)) if curves else result
