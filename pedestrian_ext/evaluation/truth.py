"""Which annotated boxes a protocol scores against."""

from dataclasses import replace

import numpy as np

from pedestrian_ext.data.annotations import ANY_CLASS, Annotations
from pedestrian_ext.data.policies import people_among
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.boxes import Indices, Regions


def regions_of(annotations: Annotations) -> Regions:
    """Every row of the annotations, targets and ignore regions alike."""
    return Regions(annotations.owners, annotations.boxes)


def class_rows(annotations: Annotations, label: int) -> Indices:
    """The targets of one class, and the ignore regions that apply to it."""
    return np.flatnonzero((annotations.labels == label) | (annotations.labels == ANY_CLASS))


def person_label(annotations: Annotations) -> int:
    """The class that a pedestrian benchmark scores: the only one, or else the one named for people."""
    names = annotations.classes if len(annotations.classes) == 1 else people_among(annotations.classes)
    # Where there are both, as in VisDrone, 'people' are those who are not walking.
    names = ["pedestrian"] if "pedestrian" in names else names
    if len(names) != 1:
        raise InputError(
            f"This protocol scores one class of people, but there are {', '.join(annotations.classes)}. "
            "Name the one to keep with classes (--classes), or merge several as person=A+B."
        )
    return annotations.classes.index(names[0])


def benchmark_people(annotations: Annotations) -> Annotations:
    """The people and ignore regions as the files give them, whatever the label policy clipped or dropped."""
    label, source = person_label(annotations), annotations.source
    labels = annotations.labels
    if source is None:
        source, ignored = annotations, annotations.ignored
    else:
        labels = np.array([*annotations.source_labels, ANY_CLASS])[source.labels]
        ignored = source.ignored | (labels == ANY_CLASS)
        if dict(zip(source.classes, annotations.source_labels, strict=True)).get("pedestrian") == label:
            # A policy may merge riders and others into this class, but the benchmarks only excuse them.
            ignored |= source.labels != source.classes.index("pedestrian")
    return replace(source, ignored=ignored).take_rows((labels == label) | (labels == ANY_CLASS))
