"""A dataset: its files under one label policy and one split policy."""

import copy
import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pedestrian_ext.data import splits
from pedestrian_ext.data.annotations import DROPPED, Annotations
from pedestrian_ext.data.formats import find_layout
from pedestrian_ext.data.formats.tree import UNSPLIT, Tree
from pedestrian_ext.data.parts import Part, join, merge_categories, read_part, with_categories
from pedestrian_ext.data.policies import ClassSetting, Names, people_among, resolve_policy
from pedestrian_ext.data.problems import Problem, refuse, summarise
from pedestrian_ext.errors import InputError, nearest

SPLIT_POLICIES = ("official", "grouped", "paper-8-2", "paper-8-1-1")
_ORDER = ("train", UNSPLIT, "val", "test")


class _Origin(NamedTuple):
    """Where a split comes from: whole parts, or one piece of a cut through them."""

    parts: tuple[str, ...]
    shares: tuple[int, ...] | None = None  # None for no cut, () for the cut by group
    piece: int = 0


def open_dataset(
    root: str | os.PathLike[str],
    *,
    data_format: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    classes: ClassSetting | None = None,
    ignore_classes: Names | None = None,
    label_policy: str | None = None,
    split_policy: str | None = None,
) -> Dataset:
    """Opens a dataset's folder or annotation file. docs/data.md describes the settings."""

    def absolute(path: object) -> Path:
        return Path(os.path.abspath(os.path.expanduser(str(path))))

    def name(setting: object) -> str:
        return str(setting or "official").lower()

    tree = Tree(absolute(root), None if image_root is None else absolute(image_root))
    data_format = name(data_format) if data_format else None
    return Dataset(tree, data_format, classes, ignore_classes, name(label_policy), name(split_policy))


class Dataset:
    """Splits are read when first asked for, and all have the same classes and category ids.

    ``split_names`` is among 'train', 'val' and 'test'. If we cut train and val from data that ships in one
    piece, ``unsplit`` is set and ``split('all')`` gives that piece whole, for scoring an outside detector.
    Data that ships with no training part keeps its parts whole; train on ``for_training()`` instead.
    """

    def __init__(
        self,
        tree: Tree,
        data_format: str | None,
        classes: ClassSetting | None,
        ignore_classes: Names | None,
        label_policy: str,
        split_policy: str,
    ) -> None:
        if split_policy not in SPLIT_POLICIES:
            raise InputError(
                f"There is no split policy '{split_policy}'. {nearest(split_policy, SPLIT_POLICIES)}"
            )
        self._tree = tree
        self.root = tree.path
        self.format, self._layout = find_layout(tree, data_format)
        self.protocol = self._layout.protocol
        self.label_policy, self.split_policy = label_policy, split_policy
        self._shipped = tuple(name for name in _ORDER if name in self._layout.parts)
        self._parts: dict[str, Part] = {}
        self._splits: dict[str, Annotations] = {}
        self._notes = list(self._layout.notes)

        self._categories, annotated = self._source_classes()
        source = list(self._categories)
        benchmark = None if self._layout.categories is None else self.format
        self._policy = resolve_policy(label_policy, benchmark, source, annotated, classes, ignore_classes)
        self.classes = tuple(self._policy.targets)
        self._dropped = {
            n for n, to in zip(source, self._policy.labels_of(source), strict=True) if to == DROPPED
        }
        if classes is None and label_policy == "official" and len(self.classes) > 1:
            remedy = "label_policy=person (--label-policy)" if people_among(source) else "classes (--classes)"
            self._notes.append(
                f"All {len(self.classes)} classes are targets. For people alone, set {remedy}."
            )

    @property
    def choices(self) -> list[str]:
        return list(dict.fromkeys(self._notes))

    @property
    def notes(self) -> list[str]:
        """The choices made and the harmless faults found so far. Reading a split can add to them."""
        harmless = [problem for problem in self._problems(tuple(self._parts)) if not problem.blocks]
        return self.choices + summarise(list(dict.fromkeys(harmless)))

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(name for name in self._origins if name != UNSPLIT)

    @property
    def unsplit(self) -> bool:
        return UNSPLIT in self._origins and self.split_policy == "official"

    @property
    def test_split_name(self) -> str:
        """'test' where that split has labels or is the only one, else 'val'."""
        if "test" not in self._origins:
            return "val"
        labelled = all(self._part(name).annotations.labelled for name in self._origins["test"].parts)
        return "test" if labelled or "val" not in self._origins else "val"

    def for_training(self) -> Dataset:
        """This dataset if it has a training split; otherwise the same data under the grouped split."""
        if "train" in self._origins:
            return self
        regrouped = copy.copy(self)
        regrouped.split_policy, regrouped._splits, regrouped._notes = "grouped", {}, list(self._notes)
        del regrouped._origins
        return regrouped

    def split(self, name: str) -> Annotations:
        """The split, unless labels are missing or faulty. ``check_images`` checks its images."""
        annotations, problems = self.inspect(name)
        refuse([problem for problem in problems if problem.blocks])
        if not len(annotations):
            raise InputError(f"The split '{name}' of {self.root} has no images. Add some to the dataset.")
        if name == "train" and not annotations.labelled:
            raise InputError(f"The training split of {self.root} has no labels. Give a folder that has some.")
        return annotations

    def inspect(self, name: str) -> Part:
        """As much of a split as can be read, and the problems of the parts that it comes from."""
        if name not in self._origins:
            remedy = " Set split_policy=grouped to cut one." if name in ("train", "val") else ""
            raise InputError(
                f"{self.root} has no split '{name}', only {', '.join(self.split_names)}.{remedy}"
            )
        origin = self._origins[name]
        if name not in self._splits:
            self._splits[name] = self._policy.apply(self._cut(origin))
            self._note_overlaps()
        return Part(self._splits[name], self._problems(origin.parts))

    def coco_file(self, name: str) -> Path | None:
        """The first file that a split is read from, if the format is COCO."""
        return next(iter(self._layout.coco_files.get(self._origins[name].parts[0], ())), None)

    def describe(self) -> dict[str, Any]:
        """Plain values for the run record. None of them depends on the machine or the folder."""
        return {
            "format": self.format,
            "protocol": self.protocol,
            "classes": list(self.classes),
            "label_policy": {"name": self.label_policy, **self._policy.describe()},
            "split_policy": self.split_policy,
            "splits": {name: summary(self.inspect(name).annotations) for name in self.split_names},
        }

    def _note_overlaps(self) -> None:
        for name in ("val", "test"):
            if name in self._splits and "train" in self._splits:
                train, held_out = (self._splits[split].file_names.tolist() for split in ("train", name))
                if shared := set(train).intersection(held_out):
                    self._notes.append(
                        f"{len(shared)} of {name}'s images, such as {min(shared)}, are also in train, "
                        "which inflates scores."
                    )

    def _part(self, name: str) -> Part:
        if name not in self._parts:
            self._parts[name] = read_part(self._tree, self.format, self._layout, name)
        return self._parts[name]

    def _problems(self, parts: tuple[str, ...]) -> list[Problem]:
        found = (problem for name in parts for problem in self._part(name).problems)
        return [problem for problem in found if problem.label not in self._dropped]

    def _source_classes(self) -> tuple[dict[str, int], list[str]]:
        """The files' classes with their ids, and those that settings may name."""
        if self._layout.categories is not None:
            return dict(self._layout.categories), list(self._layout.categories)
        # Results files are written for the held-out parts, so their ids come first.
        parts = [self._part(name).annotations for name in reversed(self._shipped)]
        categories = merge_categories(parts)
        used = {part.classes[label] for part in parts for label in np.unique(part.labels) if label >= 0}
        return categories, [name for name in categories if name in used or not used]

    @cached_property
    def _origins(self) -> dict[str, _Origin]:
        origins = {name: _Origin((name,)) for name in self._shipped}
        pool: tuple[str, ...] = tuple(name for name in self._shipped if name in ("train", UNSPLIT))
        shares: tuple[int, ...] = ()
        if self.split_policy == "official":
            if not pool or "val" in origins:
                return origins
        elif self.split_policy == "paper-8-2":
            if not pool:
                raise InputError(
                    f"paper-8-2 cuts a training part, and {self.root} has none. Use paper-8-1-1."
                )
            shares = (8, 2)
            if "val" in origins:
                origins["test"] = origins["val"]
        else:
            pool = tuple(name for name in self._shipped if self._part(name).annotations.labelled)
            if not pool:
                raise InputError(f"{self.root} has no labels to train on. Give a folder that has some.")
            origins, shares = {}, (() if self.split_policy == "grouped" else (8, 1, 1))
        for piece, name in enumerate(("train", "val", "test")[: len(shares) or 2]):
            origins[name] = _Origin(pool, shares, piece)
        if len(self._shipped) == 1:
            origins[UNSPLIT] = _Origin(pool)
        return {name: origins[name] for name in _ORDER if name in origins}

    def _cut(self, origin: _Origin) -> Annotations:
        pool = join([with_categories(self._part(n).annotations, self._categories) for n in origin.parts])
        if origin.shares is None:
            return pool
        names = pool.file_names.tolist()
        if origin.shares:
            return pool.take_images(splits.cut_by_name(names, origin.shares)[origin.piece])
        assert pool.scenes is not None
        groups = splits.groups_of(names, pool.scenes.tolist())
        pieces = splits.cut_by_group(groups)
        self._notes.append(
            f"{len(pieces[1])} of {len(pool)} images are held out as val, keeping each of {len(set(groups))} "
            "cameras, folders or stretches of frames on one side."
        )
        if not splits.is_by_chance(groups, pieces[1]):
            self._notes.append(
                "The groups are so few that added images can move one to the other side. "
                "`pedext data --to-coco` writes the split down for good."
            )
        return pool.take_images(pieces[origin.piece])


def summary(annotations: Annotations) -> dict[str, Any]:
    return {
        "images": len(annotations),
        "boxes": int((~annotations.ignored).sum()),
        "ignored": int(annotations.ignored.sum()),
        "labelled": annotations.labelled,
        "fingerprint": fingerprint(annotations),
    }


def fingerprint(annotations: Annotations) -> str:
    """A hash of the classes and of each image's name and rows, whatever the images' order and folder."""
    visibility = np.nan_to_num(annotations.visibility, nan=-1)  # NaN has more than one bit pattern.
    columns: list[Any] = [annotations.boxes, annotations.labels, annotations.ignored, visibility]
    table = (np.column_stack(columns) + 0.0).astype("<f8")  # Adding zero turns -0.0 into 0.0.
    images = sorted(
        hashlib.sha256(ascii(splits.stem(name)).encode() + table[annotations.rows(i)].tobytes()).digest()
        for i, name in enumerate(annotations.file_names.tolist())
    )
    return hashlib.sha256(ascii(annotations.classes).encode() + b"".join(images)).hexdigest()[:16]
