"""What a reader hands over: the parts that it found, and the rows of each."""

import json
import posixpath
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pedestrian_ext.data.annotations import ANY_CLASS, Annotations
from pedestrian_ext.data.formats.tree import UNSPLIT, grouped, is_split_list, split_of
from pedestrian_ext.data.images import MAX_PIXELS
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

MAX_BOXES_PER_IMAGE = 50_000
MAX_COORDINATE = 1e7
NO_ID = -(2**63)  # the category id of a class to which the files give none
_COLUMNS = 11


class Rows:
    """Collects one part's images and boxes, in any order, and checks them as they come."""

    def __init__(
        self, image_root: Path, categories: Mapping[str, int] | None = None, inclusive: bool = False
    ) -> None:
        self.image_root = image_root
        self._category_ids = dict(categories or {})
        self.problems: list[Problem] = []
        self.labelled = True
        self.inclusive = inclusive
        self.subsets: dict[str, list[int]] = {}  # rows, counted in the order of add_box
        self._labels = {name: label for label, name in enumerate(self._category_ids)}
        self._images: list[tuple[str, int | str | None, tuple[int, int], str]] = []
        self._places: dict[str, str] = {}
        self._counts: list[int] = []
        self._table = array("d")
        self._masks = bytearray()

    def declare(self, name: str, category_id: int | None) -> None:
        """Adds a class, whether or not a box has it."""
        self._labels.setdefault(name, len(self._labels))
        if category_id is not None:
            self._category_ids.setdefault(name, category_id)

    def add_image(
        self,
        where: str,
        name: str,
        size: tuple[int, int] = (0, 0),
        image_id: int | str | None = None,
        scene: str = "",
    ) -> int:
        """Returns the image's index. Unless each has an id of its own, names less their suffixes serve."""
        if min(size) < 0 or size[0] * size[1] > MAX_PIXELS or max(size) > MAX_PIXELS:
            raise InputError(
                f"{where}: the image size {size[0]}x{size[1]} is negative or over the limit of "
                f"{MAX_PIXELS:,} pixels. Correct it, or scale the image down."
            )
        if name in self._places:
            message = f"{where}: the image {name} was already given by {self._places[name]}. Keep one."
            self.problems.append(Problem("repeated-image", message))
        self._places[name] = where
        self._images.append((name, image_id, size if all(size) else (0, 0), scene))
        self._counts.append(0)
        return len(self._images) - 1

    def add_box(
        self,
        where: str,
        image: int,
        name: str | None,
        box: Sequence[float],
        ignored: bool = False,
        visibility: float = np.nan,
        area: float | None = None,
        mask: Any = None,
    ) -> None:
        """Adds an xyxy box of the class ``name``, which is None for a region that every class ignores."""
        x1, y1, x2, y2 = box
        if not (-MAX_COORDINATE < x1 < x2 < MAX_COORDINATE and -MAX_COORDINATE < y1 < y2 < MAX_COORDINATE):
            self._note_odd_box(where, name, box)
        self._counts[image] += 1
        if self._counts[image] > MAX_BOXES_PER_IMAGE:
            raise InputError(
                f"{where}: the image has more than the limit of {MAX_BOXES_PER_IMAGE:,} boxes. Cut it up."
            )
        label = ANY_CLASS if name is None else self._labels.setdefault(name, len(self._labels))
        start = len(self._masks)
        if mask:
            self._masks += json.dumps(mask, separators=(",", ":")).encode()
        area = (x2 - x1) * (y2 - y1) if area is None else area
        self._table.extend((x1, y1, x2, y2, image, label, ignored, visibility, area, start, len(self._masks)))

    def _note_odd_box(self, where: str, name: str | None, box: Sequence[float]) -> None:
        if not all(abs(value) < MAX_COORDINATE for value in box):
            raise InputError(f"{where}: the box {list(box)} cannot be in pixels. Correct or remove it.")
        if box[2] < box[0] or box[3] < box[1]:
            message = f"{where}: the box is inverted (negative width or height). Correct or remove it."
            self.problems.append(Problem("inverted-box", message, label=name or ""))
        else:
            message = f"{where}: the box is empty, so no detection can match it. Correct or remove it."
            self.problems.append(Problem("empty-box", message, blocks=False, label=name or ""))

    def leave_out(self, path: Path, reason: str) -> None:
        self.problems.append(Problem("left-out", f"{path} {reason}, so it is left out.", blocks=False))

    @property
    def box_count(self) -> int:
        return len(self._table) // _COLUMNS

    def annotations(self) -> Annotations:
        table = np.frombuffer(self._table).reshape(-1, _COLUMNS)
        order = np.argsort(table[:, 4], kind="stable")
        names, ids, sizes, scenes = zip(*self._images, strict=True) if self._images else ((), (), (), ())
        return Annotations(
            classes=tuple(self._labels),
            category_ids=tuple(self._category_ids.get(name, NO_ID) for name in self._labels),
            image_root=self.image_root,
            file_names=np.array(names, str),
            image_ids=np.array(_ids_from(names) if None in ids or len(set(ids)) < len(ids) else ids),
            sizes=np.array(sizes, np.int64).reshape(-1, 2),
            starts=np.cumsum([0, *self._counts], dtype=np.int64),
            boxes=table[order, :4],
            labels=table[order, 5].astype(np.int64),
            ignored=table[order, 6].astype(bool),
            visibility=table[order, 7],
            labelled=self.labelled,
            inclusive=self.inclusive,
            scenes=np.array(scenes, str),
            areas=table[order, 8],
            subsets={name: np.isin(order, rows) for name, rows in self.subsets.items()},
            mask_spans=table[order, 9:].astype(np.int64),
            mask_text=bytes(self._masks),
        )


def _ids_from(names: Sequence[str]) -> list[str]:
    stems = [stem(name) for name in names]
    paths = [posixpath.splitext(name)[0] for name in names]
    return next((ids for ids in (stems, paths) if len(set(ids)) == len(ids)), list(names))


def numbered(classes: Sequence[str], first: int = 1) -> dict[str, int]:
    return {name: category_id for category_id, name in enumerate(classes, first)}


@dataclass(frozen=True)
class Layout:
    """A dataset as it ships. Finding one reads next to nothing."""

    parts: dict[str, Callable[[], Rows]]  # by 'train', 'val', 'test' or UNSPLIT
    categories: Mapping[str, int] | None = None  # where the format fixes them; else all parts are read
    protocol: str | None = None
    normalised: bool = False  # boxes and polygons are fractions of the image's size
    notes: list[str] = field(default_factory=list)
    coco_files: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # by part


def _in_split_folder(name: str) -> bool:
    return any(map(is_split_list, name.split("/")[:-1]))


def by_split(names: Iterable[str], notes: list[str], by_folder: bool = False) -> dict[str, list[str]]:
    """Files or folders by the split that their paths name. The rest are the training data, or else not read.

    With ``by_folder``, a file's own name does not count, being that of an image.
    """
    parts = grouped(names, lambda name: split_of(posixpath.dirname(name) if by_folder else name))
    if by_folder and parts.keys() == {"train", UNSPLIT} and not _in_split_folder(parts["train"][0]):
        # With nothing held out beside it, a folder such as train_station is one place among the others.
        notes.append(
            f"{posixpath.dirname(parts['train'][0])} is not taken for a split, since no other is named."
        )
        return {UNSPLIT: sorted(parts["train"] + parts[UNSPLIT])}
    if UNSPLIT in parts and "train" not in parts and len(parts) > 1:
        parts["train"] = parts.pop(UNSPLIT)
        notes.append(f"What names no split, such as {parts['train'][0]}, is the training data.")
    elif UNSPLIT in parts and len(parts) > 1:
        rest = parts.pop(UNSPLIT)
        notes.append(f"Not read, since the path names no split: {rest[0]} ({len(rest)} in all).")
    return parts
