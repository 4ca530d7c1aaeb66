"""CityPersons: two MATLAB files of boxes for the images of Cityscapes."""

import math
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.formats.layout import Layout, Rows, numbered
from pedestrian_ext.data.formats.text import numbers
from pedestrian_ext.data.formats.tree import Tree, split_of
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

CLASSES = ("ignore-region", "pedestrian", "rider", "sitting-person", "other-person", "group")
_CATEGORIES = numbered(CLASSES, first=0)
_SIZE = (2048, 1024)


def find(tree: Tree) -> Layout | None:
    files = [name for name in tree.candidates(".mat") if tree.only or stem(name).lower().startswith("anno_")]
    if not files:
        return None
    parts: dict[str, Callable[[], Rows]] = {
        split_of(stem(name)): partial(_read, tree, name) for name in files
    }
    withheld = [name for name in tree.images if split_of(name) == "test" and "_leftImg8bit" in name]
    if withheld and tree.only is None:
        parts.setdefault("test", partial(_read_withheld, tree, withheld))
    return Layout(parts, _CATEGORIES, protocol="citypersons")


def _read(tree: Tree, file: str) -> Rows:
    rows = Rows(tree.image_root, _CATEGORIES)
    # The official scorer numbers images from 1, in the file's order.
    for image_id, (city, name, table) in enumerate(_cells(tree.root / file), 1):
        at = f"{tree.root / file}, image {image_id}"
        found = tree.find_image(name, file)
        expected = f"leftImg8bit/{split_of(stem(file))}/{city}/{name}"
        image = rows.add_image(at, found or expected, (0, 0) if found else _SIZE, image_id, city)
        for number, values in enumerate(table.tolist(), 1):
            where = f"{at}, row {number}"
            label, x, y, width, height, _, _, _, seen_width, seen_height = numbers(values, where)
            if label not in range(len(CLASSES)):
                raise InputError(f"{where}: the class must be from 0 to 5, not {label:g}. Correct it.")
            visibility = seen_width * seen_height / (width * height) if width * height else math.nan
            box = (x, y, x + width, y + height)
            rows.add_box(where, image, CLASSES[int(label)], box, label in (0, 5), visibility)
    return rows


def _cells(path: Path) -> list[tuple[str, str, NDArray[np.float64]]]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        [cells] = [value for name, value in loadmat(path).items() if not name.startswith("__")]
        records = [cell.ravel()[0] for cell in cells.ravel()]
        # The boxes are stored as 16-bit integers, in which an area would overflow.
        return [
            (str(r["cityname"][0]), str(r["im_name"][0]), r["bbs"].astype(float).reshape(-1, 10))
            for r in records
        ]
    except (
        MatReadError,
        OSError,
        ValueError,
        TypeError,
        IndexError,
        NotImplementedError,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is not a CityPersons annotation file ({error}). Use anno_train.mat or anno_val.mat."
        ) from None


def _read_withheld(tree: Tree, images: list[str]) -> Rows:
    rows = Rows(tree.image_root, _CATEGORIES)
    rows.labelled = False
    for image_id, name in enumerate(sorted(images, key=stem), 1):
        rows.add_image(str(tree.image_root / name), name, image_id=image_id)
    return rows
