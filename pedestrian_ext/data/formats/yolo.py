"""YOLO text: a file of fractional boxes for each image, from Ultralytics, Darknet or a labelling tool."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split
from pedestrian_ext.data.formats.text import lines, number_rows, whole
from pedestrian_ext.data.formats.tree import Tree, by_folder, grouped, is_split_list
from pedestrian_ext.data.formats.yolo_settings import Settings, label_folder, read_settings
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

_SAMPLE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+-?[01]?[.,]\d[\de+-]*|[ \t]+[01]\b){4}", re.MULTILINE)
_NOT_LABELS = re.compile(r"classes|labels|readme.*|license", re.IGNORECASE)
_LARGEST_FRACTION = 4  # A whole-body box can reach well past the image, but more than this means pixels.

Item = tuple[str | None, str]  # a label file, if there is one, and its image


def find(tree: Tree) -> Layout | None:
    if tree.only and not tree.candidates(".txt", ".yaml", ".yml"):
        return None
    texts = tree.candidates(".txt") if tree.only and not is_split_list(tree.only) else []
    texts = [name for name in texts or tree.ending(".txt") if _may_hold_labels(tree, name)]
    sampled = set(tree.in_folders_where(texts, _SAMPLE.search))
    labels = [
        name for name in texts if name in sampled or re.search(r"(^|/)(labels|obj_\w+_data)/", name.lower())
    ]
    if not labels:
        return None
    notes: list[str] = []
    settings = read_settings(tree, notes)
    reader = _Reader(tree, labels, settings)
    if settings.splits:
        parts = {split: partial(reader.read_entries, split) for split in settings.splits}
    else:
        parts = {
            split: partial(reader.read_files, names) for split, names in by_split(labels, notes, True).items()
        }
    return Layout(dict(parts), normalised=True, notes=notes)


def _may_hold_labels(tree: Tree, name: str) -> bool:
    return not (is_split_list(name) or _NOT_LABELS.fullmatch(stem(name))) or tree.has_image_for(name)


class _Reader:
    def __init__(self, tree: Tree, labels: Sequence[str], settings: Settings) -> None:
        self.tree, self.labels, self.settings = tree, labels, settings

    @cached_property
    def image_of(self) -> dict[str, str]:
        """Each label file's image, or the place where it is missing."""
        return {name: self.tree.image_for_label(name) for name in self.labels}

    def read_files(self, labels: Sequence[str]) -> Rows:
        items: list[Item] = [(name, self.image_of[name]) for name in labels]
        if self.tree.only in labels:
            return self._read(items)
        claimed = set(self.image_of.values())
        beside = self.tree.images_beside({image for _, image in items})
        rows = self._read(items + [(None, image) for image in beside if image not in claimed])
        used = by_folder(claimed)
        depths = {folder.count("/") for folder in used}
        for folder in self.tree.images_by_folder:
            if folder and folder not in used and folder.count("/") in depths:
                rows.leave_out(self.tree.image_root / folder, "has images but no label files")
        return rows

    def read_entries(self, split: str) -> Rows:
        rows = self._read(self._items[split])
        used = {label for items in self._items.values() for label, _ in items}
        for name in self.labels:
            if name not in used and self.tree.only is None:
                rows.leave_out(self.tree.root / name, "belongs to no split")
        return rows

    @cached_property
    def _items(self) -> dict[str, list[Item]]:
        labels_of: Mapping[str, Sequence[str | None]] = grouped(self.labels, self.image_of.__getitem__)
        items: dict[str, list[Item]] = {}
        for split, entries in self.settings.splits.items():
            images = [image for entry in entries for image in self._images_of(entry)]
            items[split] = [(label, image) for image in images for label in labels_of.get(image, [None])]
        return items

    def _images_of(self, entry: str) -> list[str]:
        if entry.lower().endswith(".txt"):
            listed = (line.replace("\\", "/") for _, line in lines(self.tree.root / entry))
            here = posixpath.dirname(entry)
            names = (posixpath.join(here, name[2:]) if name.startswith("./") else name for name in listed)
            return [self.tree.image_named(name, entry, "images") for name in names]
        folder = label_folder(entry)
        labelled = {image for label, image in self.image_of.items() if label.startswith(folder)}
        inside = [name for name in self.tree.images if name.startswith(entry)]
        return sorted({*labelled, *inside})

    def _read(self, items: Sequence[Item]) -> Rows:
        rows = Rows(self.tree.image_root)
        rows.labelled = any(label for label, _ in items)
        for index, name in self.settings.names.items():
            rows.declare(name, index + 1)
        for label, name in sorted(items, key=lambda item: item[1]):
            image = rows.add_image(
                str(self.tree.root / label if label else self.tree.image_root / name), name
            )
            if label:
                for where, values in number_rows(self.tree.root / label):
                    self._add_box(rows, image, where, values)
            elif rows.labelled:
                message = f"{self.tree.image_root / name} has no label file, so it counts as showing nobody."
                rows.problems.append(Problem("no-label-file", message, blocks=False))
        return rows

    def _add_box(self, rows: Rows, image: int, where: str, values: list[float]) -> None:
        index, points = whole(values[0], where, "class"), values[1:]
        names = self.settings.names
        if index < 0 or (names and index not in names):
            raise InputError(f"{where}: there is no class {index}. Correct it, or add it to the class names.")
        if not names:
            rows.declare(str(index), index + 1)
        # Keypoints or CVAT's track number can follow a box.
        if len(points) > 4 and (self.settings.keypoints or (len(points) == 5 and points[4].is_integer())):
            points = points[:4]
        if len(points) < 4 or len(points) % 2 or max(map(abs, points)) > _LARGEST_FRACTION:
            raise InputError(
                f"{where}: expected 'class x y width height', or a class and a polygon, as fractions of the "
                "image's size. Correct it, or restore the file if it was cut short."
            )
        if len(points) == 4:
            x, y, width, height = points
            box, mask = (x - width / 2, y - height / 2, x + width / 2, y + height / 2), None
        else:
            box, mask = (min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])), [points]
        rows.add_box(where, image, names.get(index, str(index)), box, mask=mask)
