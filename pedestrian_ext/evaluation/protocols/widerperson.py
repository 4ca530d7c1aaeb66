"""WiderPerson's AP, miss rate and recall on its three subsets, as its MATLAB kit computes them."""

from dataclasses import replace

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Floats, to_xywh
from pedestrian_ext.evaluation.curves import Curve, Scores, log_average_miss_rate, plotted, with_subsets
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, overlaps
from pedestrian_ext.evaluation.tally import Resampled, Resamples, Tally
from pedestrian_ext.evaluation.truth import benchmark_people, person_label, regions_of

RULE = Rule(pad=1)
HEIGHTS = {"easy": 100, "medium": 50, "hard": 20}
HEADLINE = "hard"
STEPS = 1 - np.arange(1, 1001) / 1000
FPPI = np.logspace(-2, 0, 9)  # not rounded, unlike the other benchmarks'
KEYS = ("ap50", "mr2", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    label, truth = person_label(annotations), benchmark_people(annotations)
    found = detections[detections.labels == label].ranked(truth.image_ids)
    subsets: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in HEIGHTS}
    for name, tally in _tallies(truth, found).items():
        if len(tally.targets):
            curve = _stepped(tally.curve(), found.scores)
            subsets[name] = _summary(curve, len(truth)) | plotted([curve] if curves else [], len(truth))
    result = with_subsets(subsets, HEADLINE, annotations.classes[label])
    if not HEIGHTS.keys() <= truth.subsets.keys():
        result["notes"] = ["The official lists do not cover these images, so the subsets go by height."]
    return result


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    truth = benchmark_people(annotations)
    found = detections[detections.labels == person_label(annotations)].ranked(truth.image_ids)
    tally = _tallies(truth, found)[HEADLINE]
    values = {key: np.full(len(resamples.counts), np.nan) for key in ("ap50", "mr2")}
    # The steps move with a resample's highest and lowest score, so every detection keeps its point.
    for number, copies in enumerate(resamples.counts[:, resamples.groups]):
        if targets := copies[tally.targets].sum():
            counted = copies[tally.images]
            curve = Curve(tally.scores, (counted * tally.hits).cumsum(), counted.cumsum(), targets)
            summary = _summary(_stepped(curve, found.scores[copies[found.images] > 0]), copies.sum())
            for key, column in values.items():
                column[number] = summary[key]
    return values


def _tallies(truth: Annotations, found: Detections) -> dict[str, Tally]:
    # Regions and crowds are matched by IoU like any row, so a detection inside a large one is still false.
    choices = best_choices(overlaps(found, regions_of(truth), RULE))
    heights, tallies = to_xywh(truth.boxes)[:, 3], {}
    # The kit skips an image without rows, and so forgives its false positives.
    in_annotated = np.diff(truth.starts)[found.images] > 0
    for name, least in HEIGHTS.items():
        targets = truth.subsets.get(name, ~truth.ignored & (heights >= least))
        hits, counted = match_best(choices, ~targets, len(found))
        tallies[name] = Tally.of(found, hits, counted & in_annotated, truth.owners[targets])
    return tallies


def _stepped(curve: Curve, offered: Floats) -> Curve:
    """The curve at ``STEPS``, once the ranked scores on offer are stretched to run from 0 to 1."""
    if not len(offered) or offered[0] == offered[-1]:
        scores = np.ones_like(curve.scores)  # the kit divides by zero here
    else:
        scores = (curve.scores - offered[-1]) / (offered[0] - offered[-1])
    hits, counted = replace(curve, scores=scores).at(STEPS)
    return Curve(STEPS[counted > 0], hits[counted > 0], counted[counted > 0], curve.targets)


def _summary(curve: Curve, images: int) -> Scores:
    return {
        "ap50": curve.area_under_envelope(),
        "mr2": log_average_miss_rate(curve.recall_within(FPPI, images)),
        "recall": curve.final_recall,
    }
