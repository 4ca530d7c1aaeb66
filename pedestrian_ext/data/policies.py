"""Label policies: which of the files' classes are targets, which are ignore regions, which are left out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pedestrian_ext.data.annotations import ANY_CLASS, DROPPED, Annotations
from pedestrian_ext.errors import InputError, nearest

Names = str | int | Sequence[str | int]
ClassSetting = Names | Mapping[str, Names]

PERSON_NAMES = ("person", "pedestrian", "people", "human", "persons", "pedestrians")


@dataclass(frozen=True)
class LabelPolicy:
    targets: dict[str, tuple[str, ...]]  # each class, and the source classes that make it up
    ignore: tuple[str, ...] = ()  # source classes that become ignore regions for every class
    keep_ignored: bool = True  # the papers train and score without ignore regions
    clip: bool = False

    def describe(self) -> dict[str, Any]:
        return {
            "classes": {name: list(members) for name, members in self.targets.items()},
            "ignore_classes": list(self.ignore),
            "keep_ignored": self.keep_ignored,
            "clip": self.clip,
        }

    def labels_of(self, source_classes: Sequence[str]) -> tuple[int, ...]:
        labels = {member: i for i, members in enumerate(self.targets.values()) for member in members}
        labels |= dict.fromkeys(self.ignore, ANY_CLASS)
        return tuple(labels.get(name, DROPPED) for name in source_classes)

    def apply(self, source: Annotations) -> Annotations:
        source_labels = self.labels_of(source.classes)
        labels = np.array([*source_labels, ANY_CLASS], np.int64)[source.labels]
        ids = dict(zip(source.classes, source.category_ids, strict=True))
        unabridged = replace(
            source,
            classes=tuple(self.targets),
            category_ids=tuple(min(ids[name] for name in members) for members in self.targets.values()),
            labels=labels,
            ignored=source.ignored | (labels == ANY_CLASS),
        ).take_rows(labels != DROPPED)
        result = unabridged if self.keep_ignored else unabridged.take_rows(~unabridged.ignored)
        result = _clipped(result) if self.clip and result.labelled else result
        return replace(result, source=source, source_labels=source_labels, unabridged=unabridged)


def _clipped(annotations: Annotations) -> Annotations:
    """Boxes cut to the image. One that lay wholly outside it is gone."""
    annotations.require_sizes()
    boxes = annotations.boxes.clip(0, np.tile(annotations.sizes[annotations.owners], 2))
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    return replace(annotations, boxes=boxes, areas=areas).take_rows(areas > 0)


def _person(*members: str, ignore: Sequence[str] = (), keep_ignored: bool = True) -> LabelPolicy:
    return LabelPolicy({"person": members}, tuple(ignore), keep_ignored)


_WIDER_PEOPLE = ("pedestrian", "rider", "partially-visible")
_WIDER_REGIONS = ("ignore-region", "crowd")
_CITY_PEOPLE = ("pedestrian", "rider", "sitting-person", "other-person")
_CITY_REGIONS = ("ignore-region", "group")
_MOT_PEOPLE = ("pedestrian", "person-on-vehicle", "static-person")
_MOT_REGIONS = ("distractor", "reflection", "crowd")


def _benchmark(people: Sequence[str], regions: Sequence[str]) -> dict[str, LabelPolicy]:
    """The policies of a benchmark that counts only the first of its kinds of people."""
    others = (*people[1:], *regions)
    return {
        "official": _person(people[0], ignore=others),
        "person": _person(*people, ignore=regions),
        "fa-yolo": _person(people[0], ignore=others, keep_ignored=False),
        "yolo-rad": _person(*people, ignore=regions, keep_ignored=False),
    }


_BENCHMARKS = {
    "widerperson": _benchmark(_WIDER_PEOPLE, _WIDER_REGIONS),
    "citypersons": _benchmark(_CITY_PEOPLE, _CITY_REGIONS),
    "mot": _benchmark(_MOT_PEOPLE, _MOT_REGIONS),
    "crowdhuman": {
        **_benchmark(["person"], []),
        "yolo-rad": LabelPolicy({"head": ("head",), "person": ("person",)}, keep_ignored=False, clip=True),
        "head": LabelPolicy({"head": ("head",)}),
        "visible-body": _person("visible-body"),
    },
}


def _generic(source_classes: Sequence[str]) -> dict[str, LabelPolicy]:
    # All classes stay by default, so that a score is the one that the format's own tools give.
    people = people_among(source_classes) or (source_classes if len(source_classes) == 1 else ())
    paper = _person(*people, keep_ignored=False)
    return {
        "official": LabelPolicy({name: (name,) for name in source_classes}),
        "person": _person(*people),
        "fa-yolo": paper,
        "yolo-rad": paper,
    }


def people_among(classes: Iterable[str]) -> list[str]:
    return [name for name in classes if name.lower() in PERSON_NAMES]


def resolve_policy(
    name: str,
    benchmark: str | None,
    source_classes: Sequence[str],
    annotated: Sequence[str],
    classes: ClassSetting | None = None,
    ignore_classes: Names | None = None,
) -> LabelPolicy:
    """The named policy for these classes, amended by the two settings, which may name ``annotated`` ones."""
    known = _generic(source_classes) if benchmark is None else _BENCHMARKS[benchmark]
    if name not in known:
        raise InputError(f"There is no label policy '{name}' for this data. {nearest(name, known)}")
    policy = known[name]
    ignore = _matched(_names(ignore_classes), annotated, "ignore_classes")
    if classes is None:
        remaining = {new: tuple(m for m in old if m not in ignore) for new, old in policy.targets.items()}
        targets = {new: members for new, members in remaining.items() if members}
    else:
        targets = {}
        for new, members in _merges(classes, annotated, policy):
            targets[new] = tuple(dict.fromkeys(targets.get(new, ()) + members))
    kept = [member for members in targets.values() for member in members]
    if twice := [member for member in kept if kept.count(member) > 1 or member in ignore]:
        raise InputError(f"'{twice[0]}' has two roles in classes and ignore_classes. Give it one.")
    if not kept:
        raise InputError(
            f"The label policy '{name}' leaves nothing to detect. The annotations have: "
            f"{', '.join(annotated) or 'no boxes'}. Name the ones to keep with classes (--classes)."
        )
    ignore = tuple(member for member in dict.fromkeys(policy.ignore + ignore) if member not in kept)
    return replace(policy, targets=targets, ignore=ignore)


def _names(value: Names | None) -> list[str]:
    if value is None:
        return []
    items = [value] if isinstance(value, str | int) or not isinstance(value, Iterable) else value
    return [str(item).strip() for item in items]


def _merges(
    classes: ClassSetting, annotated: Sequence[str], policy: LabelPolicy
) -> Iterable[tuple[str, tuple[str, ...]]]:
    if isinstance(classes, Mapping):
        for new, members in classes.items():
            yield str(new), _matched(_names(members), annotated, "classes")
        return
    for item in _names(classes):
        if item not in annotated and "=" in item:
            new, _, joined = item.partition("=")
            yield new, _matched(re.split("[+,]", joined), annotated, "classes")
        elif item not in annotated and policy.targets.get(item, (item,)) not in ((), (item,)):
            yield item, policy.targets[item]  # 'person' on a benchmark whose files say 'pedestrian'
        else:
            yield from ((name, (name,)) for name in _matched([item], annotated, "classes"))


def _matched(names: Sequence[str], annotated: Sequence[str], setting: str) -> tuple[str, ...]:
    names = [part.strip() for name in names for part in ([name] if name in annotated else name.split(","))]
    if unknown := [name for name in names if name not in annotated]:
        raise InputError(
            f"{setting} names {', '.join(map(repr, unknown))}, which no annotation has. "
            f"The annotations have: {', '.join(annotated) or 'no boxes'}."
        )
    return tuple(names)
