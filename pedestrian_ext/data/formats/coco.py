"""COCO JSON: the original, and the exports of CVAT, Label Studio and Roboflow."""

import os
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split
from pedestrian_ext.data.formats.text import corners, flag, malformed, numbers, parse_json, read_text, whole
from pedestrian_ext.data.formats.tree import Tree, is_split_list
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

_HEAD = 65536
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "labels_")
_SCENE_KEYS = ("scene", "camera", "camera_id", "sequence", "seq_id", "video_id")
_MALFORMED = (KeyError, TypeError, AttributeError)


def find(tree: Tree) -> Layout | None:
    files = tree.candidates(".json")
    if tree.only is None:
        files = [name for name in files if _is_coco(name, tree.head(name, _HEAD))]
        files = [name for name in files if not stem(name).startswith(_OTHER_TASKS)] or files
    if not files:
        return None
    notes: list[str] = []
    parts = by_split(files, notes)
    for split, names in parts.items():
        parts[split] = names = [name for name in names if "image_info" not in name] or names[:1]
        if len({posixpath.dirname(name) for name in names}) < len(names):
            raise InputError(
                f"{tree.root} has several COCO files for the split '{split}': {', '.join(names)}. "
                "Give the one to read instead of the folder, or keep one for each split."
            )
    # CityPersons' validation set is mostly passed round in this form.
    protocol = "citypersons" if b"_leftImg8bit" in tree.head(files[0], _HEAD) else None
    reads = {split: partial(_read, tree, names) for split, names in parts.items()}
    paths = {split: [tree.root / name for name in names] for split, names in parts.items()}
    return Layout(dict(reads), protocol=protocol, notes=notes, coco_files=paths)


def _is_coco(name: str, head: bytes) -> bool:
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        return False  # a results file
    # The name is enough, so that a damaged split is an error rather than an absence.
    if is_split_list(name) or re.match(r"instances_|_annotations\.coco", stem(name)):
        return True
    keys = b"images|annotations" if len(head) < _HEAD else b"images|annotations|categories|licenses"
    return re.search(rb'"(%b)"\s*:\s*\[' % keys, head) is not None


def _read(tree: Tree, files: Sequence[str]) -> Rows:
    rows = Rows(tree.image_root)
    rows.labelled = False
    for name in files:
        path = tree.root / name
        content = parse_json(read_text(path), path)
        if not isinstance(content, dict) or not isinstance(content.get("images"), list):
            raise InputError(
                f"{path} is not a COCO annotation file: it has no list 'images'. "
                "Export the labels as COCO, or choose another data_format (--format)."
            )
        annotations = content.get("annotations", [])
        if not isinstance(annotations, list):
            raise InputError(f"{path}: 'annotations' must be a list. Export the labels as COCO.")
        # Exports of separate folders each count their images from the start.
        images = _add_images(rows, tree, name, content["images"], keep_ids=len(files) == 1)
        classes = _add_categories(rows, path, content.get("categories", []), annotations)
        _add_boxes(rows, path, annotations, images, classes)
        rows.labelled |= bool(annotations)
    return rows


def _key(value: Any) -> int | str:
    """An id, such that 7, 7.0 and '7' are the same one."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"0|[1-9]\d{0,17}", value) else value
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value) if abs(value) < 2**63 else str(value)
    raise TypeError


def _add_images(rows: Rows, tree: Tree, file: str, images: list[Any], keep_ids: bool) -> dict[int | str, int]:
    index: dict[int | str, int] = {}
    prefix, folder = f"{tree.root / file}, images", None
    for number, image in enumerate(images):
        where = f"{prefix}[{number}]"
        try:
            key, name = _key(image["id"]), _file_name(image)
            width, height = (whole(image.get(side) or 0, where, side) for side in ("width", "height"))
            if number == 0:
                folder = _image_folder(tree, file, [name, *map(_file_name, filter(_is_named, images[1:20]))])
        except _MALFORMED as error:
            raise malformed(where, error, "an image with 'id', 'file_name', 'width' and 'height'") from None
        if key in index:
            raise InputError(f"{where}: the id {key} is used twice. Give each image its own.")
        scene = next((str(image[field]) for field in _SCENE_KEYS if image.get(field) is not None), "")
        image_id = (image["id"] if isinstance(image["id"], str) else key) if keep_ids else None
        name = _locate(tree, file, folder, name)
        index[key] = rows.add_image(where, name, (width, height), image_id, scene)
    return index


def _file_name(image: dict[str, Any]) -> str:
    return (image.get("im_name") or image["file_name"]).replace("\\", "/")


def _is_named(image: Any) -> bool:
    return isinstance(image, dict) and isinstance(image.get("file_name"), str)


def _image_folder(tree: Tree, file: str, names: Sequence[str]) -> str | None:
    """The usual place, below the images' root, that holds one of the file's first images."""
    here, subset = posixpath.dirname(file), stem(file).removeprefix("instances_")
    for base in (here, posixpath.dirname(here), ""):
        for below in (subset, f"images/{subset}", "", "images"):
            folder = tree.image_root / base / below
            if any(not os.path.isabs(name) and os.path.isfile(folder / name) for name in names):
                return posixpath.join(base, below)
    return None


def _locate(tree: Tree, file: str, folder: str | None, name: str) -> str:
    expected = posixpath.normpath(posixpath.join(folder or "", name))
    if folder is None:
        # Exports often keep the path or URL that the image had on the labelling server.
        return tree.find_image(name, file) or tree.find_image(unquote(name), file) or expected
    if os.path.isfile(os.path.join(tree.image_root, expected)):
        return expected
    # The others are here, so a namesake in another folder is another image.
    found = tree.find_image(expected, file) or ""
    return found if found and posixpath.dirname(found) == posixpath.dirname(expected) else expected


def _add_categories(rows: Rows, path: Path, categories: Any, annotations: list[Any]) -> dict[int | str, str]:
    classes: dict[int | str, str] = {}
    try:
        used = {str(row.get("category_id")) for row in annotations if isinstance(row, dict)}
        parents = {category.get("supercategory") for category in categories}
        for category in categories:
            key, name = _key(category["id"]), str(category["name"]).strip()
            if category.get("supercategory") == "none" and name in parents and str(key) not in used:
                continue  # Roboflow lists the project itself as a category.
            if key in classes or name in classes.values():
                raise InputError(f"{path}: the category {key} '{name}' repeats an id or a name. Keep one.")
            classes[key] = name
            rows.declare(name, key if isinstance(key, int) else None)
    except _MALFORMED as error:
        raise malformed(f"{path}, categories", error, "a list of categories with 'id' and 'name'") from None
    return classes


def _add_boxes(
    rows: Rows,
    path: Path,
    annotations: list[Any],
    images: dict[int | str, int],
    classes: dict[int | str, str],
) -> None:
    prefix = f"{path}, annotations"
    for number, row in enumerate(annotations):
        where = f"{prefix}[{number}]"
        try:
            where += f" (id {row['id']})" if "id" in row else ""
            image, category = _key(row["image_id"]), _key(row["category_id"])
            box = corners(row["bbox"], where)
            ignored = flag(row.get("iscrowd"), where) or flag(row.get("ignore"), where)
            area = None if row.get("area") is None else numbers([row["area"]], where)[0]
            seen = row.get("visibility", row.get("vis_ratio"))
        except _MALFORMED as error:
            raise malformed(where, error, "an annotation with 'image_id', 'category_id' and 'bbox'") from None
        if image not in images:
            raise InputError(f"{where}: no image has the id {image}. Add the image or remove the annotation.")
        if category not in classes and not ignored:
            raise InputError(f"{where}: no category has the id {category}. Add it to 'categories'.")
        visibility = seen if isinstance(seen, int | float) and 0 <= seen < 1e6 else np.nan
        mask = row.get("segmentation")
        rows.add_box(where, images[image], classes.get(category), box, ignored, visibility, area, mask)
