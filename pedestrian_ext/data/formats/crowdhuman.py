"""CrowdHuman: a line of JSON for each image, with a full, a visible and a head box for each person."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split, numbered
from pedestrian_ext.data.formats.text import corners, flag, lines, malformed, parse_json, read_text, whole
from pedestrian_ext.data.formats.tree import Tree
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem

CLASSES = ("person", "head", "visible-body")


def find(tree: Tree) -> Layout | None:
    notes: list[str] = []
    parts = by_split(tree.candidates(".odgt"), notes)
    reads = {split: partial(_read, tree, names) for split, names in parts.items()}
    return Layout(dict(reads), numbered(CLASSES), protocol="crowdhuman", notes=notes) if parts else None


def _read(tree: Tree, files: Sequence[str]) -> Rows:
    rows = Rows(tree.image_root, numbered(CLASSES))
    recorded_sizes = _recorded_sizes(tree)
    unlabelled = []
    for file in files:
        for where, line in lines(tree.root / file):
            record = parse_json(line, where)
            try:
                image_id = str(record["ID"])
                name, size = tree.find_image(f"{image_id}.jpg", file), (0, 0)
                if name is None:
                    name = tree.image_named(f"{image_id}.jpg", file, "Images")
                    size = _stated_size(record, where) or recorded_sizes.get(image_id, size)
                image = rows.add_image(where, name, size, image_id)
                if "gtboxes" not in record:
                    unlabelled.append(where)
                for number, box in enumerate(record.get("gtboxes", []), 1):
                    _add_person(rows, image, box, f"{where}, box {number}")
            except (KeyError, TypeError, AttributeError) as error:
                expected = "an 'ID' and 'gtboxes', each with a 'tag' and an 'fbox'"
                raise malformed(where, error, expected) from None
    rows.labelled = rows.box_count > 0 or not unlabelled
    if rows.labelled:
        remedy = "Give it an empty list if the image shows nobody."
        rows.problems += [
            Problem("missing-labels", f"{at}: 'gtboxes' is missing. {remedy}") for at in unlabelled
        ]
    return rows


def _add_person(rows: Rows, image: int, record: dict[str, Any], where: str) -> None:
    full = corners(record["fbox"], where)
    if record["tag"].strip().lower() != "person":
        rows.add_box(where, image, None, full, ignored=True)
        return
    ignored = flag((record.get("extra") or {}).get("ignore"), where)
    visible = corners(record["vbox"], where) if "vbox" in record else None
    visibility = _area(visible) / _area(full) if visible and _area(full) > 0 else math.nan
    rows.add_box(where, image, "person", full, ignored, visibility)
    if "hbox" in record:
        head_ignored = ignored or flag((record.get("head_attr") or {}).get("ignore"), where)
        rows.add_box(where, image, "head", corners(record["hbox"], where), head_ignored)
    if visible:
        rows.add_box(where, image, "visible-body", visible, ignored, visibility)


def _area(box: Sequence[float]) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _stated_size(record: dict[str, Any], where: str) -> tuple[int, int] | None:
    if "width" not in record or "height" not in record:
        return None
    return whole(record["width"], where, "width"), whole(record["height"], where, "height")


def _recorded_sizes(tree: Tree) -> dict[str, tuple[int, int]]:
    """Sizes from the id_hw files that MMDetection leaves in the folder, which stand in for absent images."""
    sizes = {}
    for path in (tree.root / name for name in tree.ending(".json") if stem(name).startswith("id_hw")):
        try:
            for image_id, (height, width) in parse_json(read_text(path), path).items():
                sizes[image_id] = whole(width, str(path), "width"), whole(height, str(path), "height")
        except (TypeError, AttributeError, ValueError) as error:
            raise malformed(str(path), error, "each image's ID with its [height, width]") from None
    return sizes
