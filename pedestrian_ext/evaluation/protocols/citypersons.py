"""CityPersons' MR-2 on its four subsets, as the benchmark's own scorer computes it."""

from math import inf

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import to_xywh
from pedestrian_ext.evaluation.curves import FPPI, Curve, Scores, log_average_miss_rate, plotted, with_subsets
from pedestrian_ext.evaluation.detections import Detections, cap_notes
from pedestrian_ext.evaluation.matching import Rule, match_free, overlaps
from pedestrian_ext.evaluation.tally import Resampled, Resamples, Tally
from pedestrian_ext.evaluation.truth import benchmark_people, person_label, regions_of

RULE = Rule(last_wins=True)
MAX_DETECTIONS = 1000
# Heights in pixels, then visible fractions. Both bounds belong to the range.
SUBSETS = {
    "reasonable": (50, inf, 0.65, inf),
    "small": (50, 75, 0.65, inf),
    "heavy": (50, inf, 0.2, 0.65),
    "all": (20, inf, 0.2, inf),
}
HEADLINE = "reasonable"
SLACK = 1.25  # how far outside a subset's heights a detection may be and still count
KEYS = ("mr2", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    label, truth = person_label(annotations), benchmark_people(annotations)
    offered = detections[detections.labels == label]
    ranked = offered.ranked(truth.image_ids).top(MAX_DETECTIONS)
    subsets: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in SUBSETS}
    for name in SUBSETS:
        if len((tally := _tally(truth, ranked, name)).targets):
            curve = tally.curve()
            subsets[name] = {"mr2": _miss_rate(curve, len(truth)), "recall": curve.final_recall}
            subsets[name] |= plotted([curve] if curves else [], len(truth))
    notes = cap_notes(len(offered) - len(ranked), MAX_DETECTIONS)
    if unknown := np.count_nonzero(np.isnan(truth.visibility) & ~truth.ignored):
        notes.append(f"{unknown} people have no stated visibility and count as fully visible.")
    return with_subsets(subsets, HEADLINE, annotations.classes[label]) | {"notes": notes}


def resample(annotations: Annotations, detections: Detections, resamples: Resamples) -> Resampled:
    truth, rates = benchmark_people(annotations), np.full(len(resamples.counts), np.nan)
    offered = detections[detections.labels == person_label(annotations)]
    ranked = offered.ranked(truth.image_ids).top(MAX_DETECTIONS)
    for number, draw in _tally(truth, ranked, HEADLINE).draws(resamples):
        rates[number] = _miss_rate(draw.curve(), draw.images)
    return {"mr2": rates}


def _tally(truth: Annotations, ranked: Detections, subset: str) -> Tally:
    shortest, tallest, least, most = SUBSETS[subset]
    heights, found_heights = to_xywh(truth.boxes)[:, 3], to_xywh(ranked.boxes)[:, 3]
    visible = np.nan_to_num(truth.visibility, nan=1)
    ignored = truth.ignored | (heights < shortest) | (heights > tallest)
    ignored |= (visible < least) | (visible > most)
    found = ranked[(found_heights >= shortest / SLACK) & (found_heights < tallest * SLACK)]
    hits, counted = match_free(overlaps(found, regions_of(truth), RULE, ignored), ignored, len(found))
    return Tally.of(found, hits, counted, truth.owners[~ignored])


def _miss_rate(curve: Curve, images: int) -> float:
    # With no point at or below a rate, the reference's index of -1 wraps round to the last point.
    return log_average_miss_rate(curve.recall_within(FPPI, images, otherwise=curve.final_recall))
