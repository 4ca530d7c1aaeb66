"""The one way in to every protocol."""

from collections.abc import Callable, Iterable

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.evaluation.curves import Scores
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.protocols import citypersons, coco, crowdhuman, paper, voc, widerperson
from pedestrian_ext.evaluation.tally import Resampled, Resamples

_MODULES = {
    "paper": paper,
    "coco": coco,
    "voc": voc,
    "crowdhuman": crowdhuman,
    "widerperson": widerperson,
    "citypersons": citypersons,
}
PROTOCOLS: dict[str, Callable[[Annotations, Detections, bool], Scores]] = {
    name: module.evaluate for name, module in _MODULES.items()
}


def default_protocols(own: str | None) -> tuple[str, ...]:
    """``paper``, ``coco`` and a dataset's own protocol."""
    return known_protocols(["paper", "coco", own or "coco"])


def known_protocols(names: str | Iterable[str]) -> tuple[str, ...]:
    """The names, each once. An unknown one is an error."""
    unique = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in unique:
        if name not in PROTOCOLS:
            raise InputError(f"There is no protocol '{name}'. {nearest(name, PROTOCOLS)}")
    return unique


def score(
    annotations: Annotations, detections: Detections, protocols: str | Iterable[str], *, curves: bool = False
) -> dict[str, Scores]:
    """Each protocol's scores as plain JSON values: fractions of 1, or None where there is no target.

    ``classes`` and ``subsets`` hold the same keys for each class or subset. With ``curves``, these
    entries also hold ``curves``, taken at IoU 0.5. ``notes``, where present, are sentences for the reader.
    """
    names = known_protocols(protocols)
    if not annotations.labelled:
        raise InputError(
            "This split has no labels, so it cannot be scored. Choose one that has, such as val."
        )
    detections = checked(annotations, detections)
    results = {name: PROTOCOLS[name](annotations, detections, curves) for name in names}
    return {name: {key: value for key, value in r.items() if value != []} for name, r in results.items()}


def score_resamples(
    annotations: Annotations, detections: Detections, protocols: str | Iterable[str], resamples: Resamples
) -> Resampled:
    """What ``score`` gives for each resample, under keys such as ``coco/ap``: the top-level APs and MR-2."""
    detections = checked(annotations, detections)
    return {
        f"{name}/{key}": values
        for name in known_protocols(protocols)
        for key, values in _MODULES[name].resample(annotations, detections, resamples).items()
    }


def checked(annotations: Annotations, detections: Detections) -> Detections:
    """The detections exactly as they would come back from a results file. A faulty one is an error."""
    found = Detections(
        np.asarray(detections.images, np.int64),
        np.array(detections.boxes, np.float64).reshape(-1, 4),
        np.asarray(detections.scores, np.float64),
        np.asarray(detections.labels, np.int64),
    )
    if not len(found.images) == len(found.boxes) == len(found.scores) == len(found.labels):
        raise InputError("Detections need one image, one box and one label for each score.")
    for kind, column, count in (
        ("image", found.images, len(annotations)),
        ("label", found.labels, len(annotations.classes)),
    ):
        if len(unknown := column[(column < 0) | (column >= count)]):
            raise InputError(
                f"A detection has {kind} {unknown[0]}, but this split's {kind}s run from 0 to {count - 1}. "
                "Check that the detector and the annotations are for the same data."
            )
    if fault := found.first_fault():
        row, reason = fault
        raise InputError(
            f"A detection in {annotations.file_names[found.images[row]]} cannot be scored: {reason} (box "
            f"{found.boxes[row].tolist()}, score {found.scores[row]}). Check that the model has not diverged."
        )
    # A file holds sizes rather than far corners, and the way there and back can change the last bit.
    for near, far in (found.boxes.T[0::2], found.boxes.T[1::2]):
        far -= near
        far += near
    return found
