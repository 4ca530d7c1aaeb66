"""CityPersons' MR-2 on its four subsets, as the benchmark's own scorer computes it."""

from math import inf

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import to_xywh
from pedestrian_ext.evaluation.curves import FPPI, Curve, Scores, log_average_miss_rate, plotted, with_subsets
from pedestrian_ext.evaluation.detections import Detections, cap_notes
from pedestrian_ext.evaluation.matching import Rule, match_free, overlaps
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
SLACK = 1.25  # how far outside a subset's heights a detection may be and still count
KEYS = ("mr2", "recall")


def evaluate(annotations: Annotations, detections: Detections, curves: bool) -> Scores:
    label, truth = person_label(annotations), benchmark_people(annotations)
    offered = detections[detections.labels == label]
    ranked = offered.ranked(truth.image_ids).top(MAX_DETECTIONS)
    heights, found_heights = to_xywh(truth.boxes)[:, 3], to_xywh(ranked.boxes)[:, 3]
    visible = np.nan_to_num(truth.visibility, nan=1)
    subsets: dict[str, Scores] = {name: dict.fromkeys(KEYS) for name in SUBSETS}
    for name, (shortest, tallest, least, most) in SUBSETS.items():
        ignored = truth.ignored | (heights < shortest) | (heights > tallest)
        ignored |= (visible < least) | (visible > most)
        if not ignored.all():
            found = ranked[(found_heights >= shortest / SLACK) & (found_heights < tallest * SLACK)]
            hits, counted = match_free(overlaps(found, regions_of(truth), RULE, ignored), ignored, len(found))
            curve = Curve.trace(found.scores[counted], hits[counted], int((~ignored).sum()))
            # With no point at or below a rate, the reference's index of -1 wraps round to the last point.
            recalls = curve.recall_within(FPPI, len(truth), otherwise=curve.final_recall)
            subsets[name] = {"mr2": log_average_miss_rate(recalls), "recall": curve.final_recall}
            subsets[name] |= plotted([curve] if curves else [], len(truth))
    notes = cap_notes(len(offered) - len(ranked), MAX_DETECTIONS)
    if unknown := np.count_nonzero(np.isnan(truth.visibility) & ~truth.ignored):
        notes.append(f"{unknown} people have no stated visibility and count as fully visible.")
    return with_subsets(subsets, "reasonable", annotations.classes[label]) | {"notes": notes}
