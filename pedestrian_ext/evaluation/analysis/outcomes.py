"""What became of each detection and each person, by the ``coco`` protocol's matching at IoU 0.5.

The kinds of false detection are those of TIDE (Bolya et al., ECCV 2020).
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices, Regions
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.matching import Pairs, Rule, best_choices, flags, match_free, overlaps
from pedestrian_ext.evaluation.protocols.coco import MAX_DETECTIONS, RULE
from pedestrian_ext.evaluation.truth import class_rows, regions_of

NEARBY = Rule(least=0.1)  # Any less is background.
AT_ONCE = 1 << 17  # detections, each of which is near dozens of people in a crowd
NOBODY = -1


class Kind(IntEnum):
    HIT = 0
    EXCUSED = 1  # by an ignore region
    DUPLICATE = 2
    POOR_BOX = 3
    WRONG_CLASS = 4
    WRONG_CLASS_AND_BOX = 5
    BACKGROUND = 6


@dataclass(frozen=True, eq=False)
class Outcomes:
    """D detections, best first, against the B rows of the annotations."""

    annotations: Annotations
    found: Detections
    kinds: Indices  # (D,) a Kind
    rows: Indices  # (D,) the person whom a detection hit or came close to, else NOBODY

    @property
    def hits(self) -> Flags:
        return self.kinds == Kind.HIT

    @property
    def false(self) -> Flags:
        return self.kinds > Kind.EXCUSED

    @property
    def found_at(self) -> Floats:
        """(B,) the score of the detection that hit each row, else -inf."""
        scores = np.full(len(self.annotations.boxes), -np.inf)
        scores[self.rows[self.hits]] = self.found.scores[self.hits]
        return scores

    def missed(self, threshold: float | None = None) -> Flags:
        """(B,) the people without a hit that scores at least ``threshold``; by default, without any."""
        unseen = np.isinf(self.found_at) if threshold is None else self.found_at < threshold
        return unseen & ~self.annotations.ignored


def judge(annotations: Annotations, detections: Detections) -> Outcomes:
    """Detections past the protocol's limit are left out."""
    found = detections.ranked(annotations.image_ids)
    # Numbering each class of each image as an image applies the limit to both, and keeps the order.
    classes = len(annotations.classes)
    limited = Detections(found.images * classes + found.labels, found.boxes, found.scores, found.labels)
    limited = limited.top(MAX_DETECTIONS)
    found = Detections(limited.images // classes, limited.boxes, limited.scores, limited.labels)

    kinds, rows = np.full(len(found), int(Kind.BACKGROUND)), np.full(len(found), NOBODY)
    for label in range(classes):
        own, truth = found.labels == label, class_rows(annotations, label)
        places, ignored = np.flatnonzero(own), annotations.ignored[truth]
        pairs = overlaps(found[own], regions_of(annotations)[truth], RULE, ignored)
        hits, counted = match_free(pairs, ignored, len(places))
        kinds[places[hits]], kinds[places[~counted]] = Kind.HIT, Kind.EXCUSED
        for detection, target in _taken(pairs[hits[pairs.found] & ~ignored[pairs.truth]]).items():
            rows[places[detection]] = truth[target]

    false = np.flatnonzero(kinds == Kind.BACKGROUND)
    for start in range(0, len(false), AT_ONCE):
        part = false[start : start + AT_ONCE]
        kinds[part], rows[part] = _explain(annotations, found[part])
    return Outcomes(annotations, found, kinds, rows)


def _taken(pairs: Pairs) -> dict[int, int]:
    """Whom each hit took, given the hits' pairs. The scorer only says that it took someone."""
    pairs = pairs[np.lexsort((-pairs.overlap, pairs.found))]
    taken: dict[int, int] = {}
    gone = set()
    for detection, target in zip(pairs.found.tolist(), pairs.truth.tolist(), strict=True):
        if detection not in taken and target not in gone:
            taken[detection] = target
            gone.add(target)
    return taken


def _explain(annotations: Annotations, false: Detections) -> tuple[Indices, Indices]:
    """The kind of each false detection, and the person behind it."""
    pairs = near_people(annotations, false, NEARBY)
    same = false.labels[pairs.found] == annotations.labels[pairs.truth]
    own, other = best_choices(pairs[same]), best_choices(pairs[~same])
    kinds, rows = np.full(len(false), int(Kind.BACKGROUND)), np.full(len(false), NOBODY)
    for kind, chosen in (  # Where several fit, the last one counts.
        (Kind.WRONG_CLASS_AND_BOX, other),
        (Kind.DUPLICATE, own[own.overlap >= RULE.least]),
        (Kind.WRONG_CLASS, other[other.overlap >= RULE.least]),
        (Kind.POOR_BOX, own[own.overlap < RULE.least]),
    ):
        kinds[chosen.found], rows[chosen.found] = kind, chosen.truth
    return kinds, rows


def near_people(annotations: Annotations, boxes: Detections | Regions, rule: Rule) -> Pairs:
    """The boxes' pairs with the targets of any class, which are given as rows of the annotations."""
    people = np.flatnonzero(~annotations.ignored)
    pairs = overlaps(boxes, regions_of(annotations)[people], rule)
    return Pairs(pairs.found, people[pairs.truth], pairs.overlap)


def first_for_each(rows: Indices, chosen: Flags) -> Flags:
    """Of the chosen detections, the first for each person."""
    places = np.flatnonzero(chosen)
    return flags(places[np.unique(rows[places], return_index=True)[1]], len(rows))
