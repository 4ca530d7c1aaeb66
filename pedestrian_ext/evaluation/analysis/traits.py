"""What makes a person hard to find, and recall in bins of each such trait."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.analysis.outcomes import Outcomes
from pedestrian_ext.evaluation.boxes import Floats, area

# Where each bin after the first begins. They are fixed, so that two pages can be compared.
EDGES: dict[str, Sequence[float]] = {
    "height": (20, 30, 50, 75, 100, 150, 250, 400),
    "occlusion": (10, 35, 60, 80),
    "density": (3, 6, 11, 21, 41, 81),
    "brightness": (32, 64, 96, 128, 160),
    "contrast": (10, 20, 30, 45, 60),
}
ROWS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Trait:
    values: Floats  # (B,) NaN where unknown
    edges: Sequence[float]
    measure: str  # what the values are, for the reader


def label_traits(annotations: Annotations) -> dict[str, Trait]:
    """The traits that follow from the labels alone."""
    people, owners = ~annotations.ignored, annotations.owners
    heights = (annotations.boxes[:, 3] - annotations.boxes[:, 1]).round(6)
    crowds = np.bincount(owners[people], minlength=len(annotations))[owners].astype(float)
    hidden: Floats
    if np.isfinite(annotations.visibility[people]).any():
        hidden, measure = 1 - annotations.visibility, "percent hidden, from the labels' visibility"
    else:
        hidden = covered(annotations)
        measure = "percent of the box under one other person's box, since the labels have no visibility"
    return {
        "height": Trait(heights, EDGES["height"], "pixels of the original image"),
        "occlusion": Trait((100 * hidden).round(6), EDGES["occlusion"], measure),
        "density": Trait(crowds, EDGES["density"], "people in the image"),
    }


def covered(annotations: Annotations) -> Floats:
    """(B,) the largest share of each person's box that another's box covers, whoever is in front."""
    shares = np.zeros(len(annotations.boxes))
    for image in range(len(annotations)):
        span = annotations.rows(image)
        rows = span.start + np.flatnonzero(~annotations.ignored[span])
        others = annotations.boxes[rows]
        for start in range(0, len(rows), ROWS_AT_ONCE):
            own = others[start : start + ROWS_AT_ONCE, None]
            sides = np.minimum(own[..., 2:], others[:, 2:]) - np.maximum(own[..., :2], others[:, :2])
            shared = sides.clip(0).prod(axis=2)
            np.fill_diagonal(shared[:, start:], 0)
            shares[rows[start : start + ROWS_AT_ONCE]] = shared.max(axis=1)
    return shares / np.maximum(area(annotations.boxes), 1e-9)


def light_in(grey: NDArray[np.uint8], boxes: Floats) -> Floats:
    """(N, 2) the mean and the standard deviation of the pixels that each box touches; NaN for none."""
    light = np.full((len(boxes), 2), np.nan)
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).clip(0, max(grey.shape)).astype(int)
    for row, (x1, y1, x2, y2) in enumerate(corners.tolist()):
        if (patch := grey[y1:y2, x1:x2]).size:
            light[row] = patch.mean(), patch.std()
    return light


def light_traits(light: Floats) -> dict[str, Trait]:
    """From ``light_in`` of every row."""
    return {
        "brightness": Trait(light[:, 0], EDGES["brightness"], "mean grey level in the box, 0 to 255"),
        "contrast": Trait(light[:, 1], EDGES["contrast"], "standard deviation of the grey level in the box"),
    }


def recall_by(trait: Trait, outcomes: Outcomes, threshold: float) -> list[dict[str, Any]]:
    """Each bin that has people: from ``low`` up to but not including ``high``. Unknown has neither."""
    bins = np.where(np.isnan(trait.values), len(trait.edges) + 1, np.digitize(trait.values, trait.edges))
    people = ~outcomes.annotations.ignored
    total, missed, never = (
        np.bincount(bins[chosen], minlength=len(trait.edges) + 2).tolist()
        for chosen in (people, outcomes.missed(threshold), outcomes.missed())
    )
    lows, highs = [0, *trait.edges, None], [*trait.edges, None, None]
    return [
        {
            "low": lows[n],
            "high": highs[n],
            "people": count,
            "recall": (count - missed[n]) / count,
            "recall_at_any_score": (count - never[n]) / count,
        }
        for n, count in enumerate(total)
        if count
    ]
