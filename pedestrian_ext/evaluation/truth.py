"""Which annotated boxes a protocol scores against."""

import numpy as np

from pedestrian_ext.data.annotations import ANY_CLASS, Annotations
from pedestrian_ext.evaluation.boxes import Indices, Regions


def regions_of(annotations: Annotations) -> Regions:
    """Every row of the annotations, targets and ignore regions alike."""
    return Regions(np.arange(len(annotations)).repeat(np.diff(annotations.starts)), annotations.boxes)


def class_rows(annotations: Annotations, label: int) -> Indices:
    """The targets of one class, and the ignore regions that apply to it."""
    return np.flatnonzero((annotations.labels == label) | (annotations.labels == ANY_CLASS))
