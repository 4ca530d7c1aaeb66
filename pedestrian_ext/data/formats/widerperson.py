"""WiderPerson: a text file for each image, lists of ids, and the kit's subsets of the validation rows."""

import posixpath
import re
from functools import partial
from pathlib import Path

from pedestrian_ext.data.formats.layout import Layout, Rows, numbered
from pedestrian_ext.data.formats.text import lines, number_rows, whole
from pedestrian_ext.data.formats.tree import UNSPLIT, Tree, is_split_list, split_of
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

CLASSES = ("pedestrian", "rider", "partially-visible", "ignore-region", "crowd")
SUBSETS = ("easy", "medium", "hard")
_SUFFIX = ".jpg.txt"


def find(tree: Tree) -> Layout | None:
    if tree.only and not tree.candidates(".txt"):
        return None
    files = tree.candidates(_SUFFIX) or tree.ending(_SUFFIX)
    if not files or not _is_widerperson(tree, files[0]):
        return None
    folder = posixpath.dirname(files[0])
    labels = {posixpath.basename(name)[: -len(_SUFFIX)]: name for name in files}
    if len(labels) < len(files):
        raise InputError(
            f"{tree.root} has two WiderPerson annotation files for an image. Give a single copy."
        )
    lists: dict[str, str | None] = {
        split_of(stem(name)): name
        for name in reversed(tree.candidates(".txt"))
        if name == tree.only or (is_split_list(name) and name.count("/") <= folder.count("/"))
        if name not in files[:1]
    }
    parts = {split: partial(_read, tree, labels, name) for split, name in (lists or {UNSPLIT: None}).items()}
    return Layout(dict(parts), numbered(CLASSES), protocol="widerperson")


def _is_widerperson(tree: Tree, name: str) -> bool:
    has_count_line = re.match(rb"\W*\d+\s*[\r\n]", tree.head(name) + b"\n")
    return bool(has_count_line) or name.lower().split("/")[-2:-1] == ["annotations"]


def _read(tree: Tree, labels: dict[str, str], id_list: str | None) -> Rows:
    if id_list is None:
        listed = [(str(tree.root / name), image_id) for image_id, name in labels.items()]
    else:
        listed = [(where, stem(line)) for where, line in lines(tree.root / id_list)]
    split = split_of(stem(id_list or ""))
    rows = Rows(tree.image_root, numbered(CLASSES))
    rows.labelled = split != "test" or any(image_id in labels for _, image_id in listed)
    spans = {}
    for where, image_id in listed:
        if rows.labelled and image_id not in labels:
            remedy = "Unpack the whole download, or remove the id from the list."
            message = f"{where}: the annotation file {image_id}{_SUFFIX} is missing. {remedy}"
            rows.problems.append(Problem("missing-labels", message))
            continue
        image = rows.add_image(where, tree.image_named(f"{image_id}.jpg", id_list or "", "Images"))
        if rows.labelled:
            first = rows.box_count
            _add_boxes(rows, image, tree.root / labels[image_id])
            spans[image_id] = range(first, rows.box_count)
    if spans and split != "train":
        for name in tree.ending("widerperson_val_info.mat")[:1]:
            _add_subsets(rows, spans, tree.root / name)
    return rows


def _add_boxes(rows: Rows, image: int, path: Path) -> None:
    found = list(number_rows(path))
    if not found or len(found[0][1]) != 1:
        raise InputError(f"{path}, line 1: expected the number of boxes, alone. Restore the count line.")
    (count_line, [count]), *boxes = found
    for where, values in boxes:
        if len(values) != 5 or values[0] not in (1, 2, 3, 4, 5):
            raise InputError(f"{where}: expected 'class x1 y1 x2 y2' with a class from 1 to 5. Correct it.")
        rows.add_box(where, image, CLASSES[int(values[0]) - 1], values[1:], ignored=values[0] >= 4)
    if whole(count, count_line, "count") != len(boxes):
        raise InputError(
            f"{count_line}: the count is {count:.0f}, but {len(boxes)} boxes follow. "
            "Restore the file if it was cut short, or correct the count."
        )


def _add_subsets(rows: Rows, spans: dict[str, range], path: Path) -> None:
    official = _read_subsets(path)
    if not spans.keys() <= official.keys():
        return
    rows.subsets = {name: [] for name in SUBSETS}
    for image_id, span in spans.items():
        for name, numbers in zip(SUBSETS, official[image_id], strict=True):
            if not all(1 <= number <= len(span) for number in numbers):
                raise InputError(
                    f"{path} lists row {max(numbers)} of {image_id}{_SUFFIX}, which has {len(span)} rows. "
                    "Restore that file, or remove the .mat if the labels are no longer the official ones."
                )
            rows.subsets[name] += [span[number - 1] for number in numbers]


def _read_subsets(path: Path) -> dict[str, list[list[int]]]:
    """For each image, the 1-based rows of each subset. The file is MATLAB 7.3, which is HDF5."""
    import h5py

    def cells(file: h5py.File, name: str) -> list[list[int]]:
        # An empty cell holds its dimensions in place of values.
        found = (file[reference] for reference in file[name][()].ravel())
        return [[] if "MATLAB_empty" in c.attrs else c[()].ravel().astype(int).tolist() for c in found]

    try:
        with h5py.File(path, "r", locking=False) as file:
            ids = ["".join(map(chr, codes)) for codes in cells(file, "file_list")]
            columns = [cells(file, f"{name}_gt_list") for name in SUBSETS]
        return {image_id: subsets for image_id, *subsets in zip(ids, *columns, strict=True)}
    except (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read ({error}). Restore it from the download.") from None
