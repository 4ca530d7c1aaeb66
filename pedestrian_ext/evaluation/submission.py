"""The files that WiderPerson's authors ask for, to score its unlabelled test split."""

from pathlib import Path, PurePosixPath

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.scoring import checked
from pedestrian_ext.evaluation.truth import person_label
from pedestrian_ext.files import replacing


def write_submission(folder: str | Path, annotations: Annotations, detections: Detections) -> None:
    """Writes ``000001.txt`` for ``000001.jpg``: a count, then ``x1 y1 x2 y2 score`` on each line."""
    found = checked(annotations, detections)
    found = found[found.labels == person_label(annotations)]
    found = found[np.lexsort((-found.scores, found.images))]
    rows = np.column_stack([found.boxes, found.scores])
    ends = np.bincount(found.images, minlength=len(annotations)).cumsum()
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, own in zip(annotations.file_names, np.split(rows, ends)[:-1], strict=True):
        lines = [str(len(own)), *(" ".join(map(repr, row)) for row in own.tolist())]
        with replacing(Path(folder, f"{PurePosixPath(name).stem}.txt")) as scratch:
            scratch.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
