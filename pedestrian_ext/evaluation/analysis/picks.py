"""The images and detections that are most worth a look."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.splits import groups_of
from pedestrian_ext.evaluation.analysis.outcomes import NEARBY, Kind, Outcomes
from pedestrian_ext.evaluation.boxes import Indices
from pedestrian_ext.evaluation.matching import flags, overlaps
from pedestrian_ext.evaluation.truth import regions_of

FROM_ONE_SCENE = 2


def tally(outcomes: Outcomes, threshold: float) -> dict[str, Indices]:
    """Each image's people, missed people and false detections, at a score threshold."""
    annotations, found = outcomes.annotations, outcomes.found
    images = {
        "people": annotations.owners[~annotations.ignored],
        "missed": annotations.owners[outcomes.missed(threshold)],
        "false": found.images[outcomes.false & (found.scores >= threshold)],
    }
    return {name: np.bincount(owners, minlength=len(annotations)) for name, owners in images.items()}


def unlabelled(outcomes: Outcomes, threshold: float) -> Indices:
    """The detections above a threshold that are near no label, not even an ignored one. Best first."""
    places = np.flatnonzero((outcomes.kinds == Kind.BACKGROUND) & (outcomes.found.scores >= threshold))
    near = overlaps(outcomes.found[places], regions_of(outcomes.annotations), NEARBY)
    return places[~flags(near.found, len(places))]


def scenes_of(annotations: Annotations) -> NDArray[np.str_]:
    """(I,) each image's camera, video or stretch of frames."""
    names = annotations.file_names.tolist()
    stated = [""] * len(names) if annotations.scenes is None else annotations.scenes.tolist()
    return np.array(groups_of(names, stated))


def highest(values: NDArray, scenes: NDArray[np.str_], count: int, each: int = FROM_ONE_SCENE) -> Indices:
    """The places of the highest positive values, highest first.

    Frames of one video look alike, so a scene gives more than ``each`` only when the others have run out.
    """
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(values > 0)]
    seen: Counter[str] = Counter()
    rounds = []
    for scene in scenes[order].tolist():
        rounds.append(seen[scene] // each)
        seen[scene] += 1
    return order[np.sort(np.argsort(rounds, kind="stable")[:count])]
