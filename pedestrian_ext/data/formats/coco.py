"""COCO JSON: the original, and the exports of CVAT, Label Studio and Roboflow."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split
from pedestrian_ext.data.formats.text import corners, malformed, numbers, parse_json, read_text, whole
from pedestrian_ext.data.formats.tree import Tree
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

_KEYS = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "labels_")
_SCENE_KEYS = ("scene", "camera", "camera_id", "sequence", "seq_id", "video_id")
_MALFORMED = (KeyError, TypeError, AttributeError)


def find(tree: Tree) -> Layout | None:
    files = tree.candidates(".json")
    if tree.only is None:
        files = [name for name in files if _KEYS.search(tree.head(name, 65536))]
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
    protocol = "citypersons" if b"_leftImg8bit" in tree.head(files[0], 65536) else None
    reads = {split: partial(_read, tree, names) for split, names in parts.items()}
    return Layout(dict(reads), protocol=protocol, notes=notes)


def _read(tree: Tree, files: Sequence[str]) -> Rows:
    rows = Rows(tree.image_root)
    rows.labelled = False
    for name in files:
        path = tree.root / name
        content = parse_json(read_text(path), path)
        if not isinstance(content, dict) or not isinstance(content.get("images"), list):
            raise InputError(
                f"{path} is not a COCO annotation file: it has no list 'images'. Export the labels as COCO."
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
    folder = None
    for number, image in enumerate(images):
        where = f"{tree.root / file}, images[{number}]"
        try:
            key = _key(image["id"])
            name = (image.get("im_name") or image["file_name"]).replace("\\", "/")
            width, height = (whole(image.get(side) or 0, where, side) for side in ("width", "height"))
        except _MALFORMED as error:
            raise malformed(where, error, "an image with 'id', 'file_name', 'width' and 'height'") from None
        if key in index:
            raise InputError(f"{where}: the id {key} is used twice. Give each image its own.")
        if folder is None:
            folder = _image_folder(tree, file, name)
        scene = next((str(image[field]) for field in _SCENE_KEYS if image.get(field) is not None), "")
        image_id = (image["id"] if isinstance(image["id"], str) else key) if keep_ids else None
        index[key] = rows.add_image(
            where, _locate(tree, file, folder, name), (width, height), image_id, scene
        )
    return index


def _image_folder(tree: Tree, file: str, name: str) -> str | None:
    """The usual place, relative to the images' root, in which the file's image ``name`` is found."""
    here, subset = posixpath.dirname(file), stem(file).removeprefix("instances_")
    for base in (here, posixpath.dirname(here), ""):
        for below in (subset, f"images/{subset}", "", "images"):
            if (tree.image_root / base / below / name).is_file():
                return posixpath.join(base, below)
    return None


def _locate(tree: Tree, file: str, folder: str | None, name: str) -> str:
    expected = posixpath.normpath(posixpath.join(folder or "", name))
    if folder is not None and not Path(name).is_absolute() and (tree.image_root / expected).is_file():
        return expected
    # Exports often keep the path or URL that the image had on the annotation server.
    found = tree.find_image(name, file) or tree.find_image(unquote(name), file)
    if found is None:
        return expected
    folders = posixpath.dirname(name)
    is_another = folder is not None and folders and not Path(name).is_absolute()
    return expected if is_another else found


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
            crowd, ignore = numbers([row.get("iscrowd") or 0, row.get("ignore") or 0], where)
            area = None if row.get("area") is None else numbers([row["area"]], where)[0]
            seen = row.get("visibility", row.get("vis_ratio"))
        except _MALFORMED as error:
            raise malformed(where, error, "an annotation with 'image_id', 'category_id' and 'bbox'") from None
        if image not in images:
            raise InputError(f"{where}: no image has the id {image}. Add the image or remove the annotation.")
        ignored = bool(crowd or ignore)
        if category not in classes and not ignored:
            raise InputError(f"{where}: no category has the id {category}. Add it to 'categories'.")
        visibility = seen if isinstance(seen, int | float) and 0 <= seen < 1e6 else np.nan
        mask = row.get("segmentation")
        rows.add_box(where, images[image], classes.get(category), box, ignored, visibility, area, mask)
