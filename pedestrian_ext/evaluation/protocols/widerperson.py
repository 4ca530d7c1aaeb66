"""WiderPerson's AP, miss rate and recall on its three subsets, as its MATLAB kit computes them."""

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Floats, to_xywh
from pedestrian_ext.evaluation.curves import Curve, Scores, log_average_miss_rate, plotted, with_subsets
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps
from pedestrian_ext.evaluation.truth import benchmark_people, person_label, regions_of

RULE = Rule(pad=1)
HEIGHTS = {"easy": 100, "medium": 50, "hard": 20}
STEPS = 1 - np.arange(1, 1001) / 1000
FPPI = np.logspace(-2, 0, 9)  # not rounded, unlike the other benchmarks'
KEYS = ("ap50", "mr2", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    label, truth = person_label(annotations), benchmark_people(annotations)
    found = detections[detections.labels == label].ranked(truth.image_ids)
    # Regions and crowds are matched by IoU like any row, so a detection inside a large one is still false.
    choices = best_choices(overlaps(found, regions_of(truth), RULE))
    scores, heights = _normalised(found.scores), to_xywh(truth.boxes)[:, 3]
    # The kit skips an image without rows, and so forgives its false positives.
    in_annotated = np.diff(truth.starts)[found.images] > 0
    subsets: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in HEIGHTS}
    for name, least in HEIGHTS.items():
        targets = truth.subsets.get(name, ~truth.ignored & (heights >= least))
        if targets.any():
            hits, counted = match_best(choices, ~targets, len(found))
            counted &= in_annotated
            curve = _stepped(Curve.trace(scores[counted], hits[counted], int(targets.sum())))
            subsets[name] = {
                "ap50": curve.area_under_envelope(),
                "mr2": log_average_miss_rate(curve.recall_within(FPPI, len(truth))),
                "recall": curve.final_recall,
            } | plotted([curve] if curves else [], len(truth))
    result = with_subsets(subsets, "hard", annotations.classes[label])
    if not HEIGHTS.keys() <= truth.subsets.keys():
        result["notes"] = ["The official lists do not cover these images, so the subsets go by height."]
    return result


def _normalised(scores: Floats) -> Floats:
    """Scores stretched to run from 0 to 1."""
    if not len(scores) or scores[0] == scores[-1]:
        return np.ones_like(scores)  # the kit divides by zero here
    return (scores - scores[-1]) / (scores[0] - scores[-1])


def _stepped(curve: Curve) -> Curve:
    hits, counted = curve.at(STEPS)
    return Curve(STEPS[counted > 0], hits[counted > 0], counted[counted > 0], curve.targets)
