"""The parts that a dataset ships in: read once, kept in the cache, and brought to one list of classes."""

import gc
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pedestrian_ext import __version__
from pedestrian_ext.data import cache
from pedestrian_ext.data.annotations import ANY_CLASS, BOX_COLUMNS, IMAGE_COLUMNS, Annotations
from pedestrian_ext.data.formats.layout import NO_ID, Layout
from pedestrian_ext.data.formats.tree import Tree
from pedestrian_ext.data.images import image_sizes
from pedestrian_ext.data.policies import people_among
from pedestrian_ext.data.problems import Problem

_ARRAYS = (*IMAGE_COLUMNS, *BOX_COLUMNS, "starts")


class Part(NamedTuple):
    annotations: Annotations
    problems: list[Problem]


def read_part(tree: Tree, data_format: str, layout: Layout, name: str) -> Part:
    key = cache.digest(str(tree.path), str(tree.image_root), data_format, name)
    readers = [cache.stamp(module) for module in sorted(Path(__file__).parent.glob("formats/*.py"))]
    signature = cache.digest(tree.signature, __version__, readers)
    saved = cache.load("annotations", key)
    if str(saved.get("signature")) == signature:
        part = _unpack(saved, tree.image_root)
    else:
        part = _parse(layout, name)
        cache.save("annotations", key, {"signature": signature, **_pack(part)})
    return _with_sizes(part, layout.normalised)


def _parse(layout: Layout, name: str) -> Part:
    # Parsed records hold no cycles, and searching them for some makes large files slower per record.
    collecting = gc.isenabled()
    gc.disable()
    try:
        rows = layout.parts[name]()
    finally:
        if collecting:
            gc.enable()
    return Part(rows.annotations(), rows.problems)


def _pack(part: Part) -> dict[str, Any]:
    held = part.annotations
    facts = [
        held.classes,
        held.category_ids,
        held.labelled,
        held.inclusive,
        list(held.subsets),
        part.problems,
    ]
    return {
        "facts": np.frombuffer(json.dumps(facts).encode(), np.uint8),
        "mask_text": np.frombuffer(held.mask_text, np.uint8),
        "subsets": np.array(list(held.subsets.values()), bool),
        **{name: getattr(held, name) for name in _ARRAYS},
    }


def _unpack(saved: dict[str, Any], image_root: Path) -> Part:
    classes, category_ids, labelled, inclusive, subsets, problems = json.loads(saved["facts"].tobytes())
    annotations = Annotations(
        classes=tuple(classes),
        category_ids=tuple(category_ids),
        image_root=image_root,
        labelled=labelled,
        inclusive=inclusive,
        subsets=dict(zip(subsets, saved["subsets"], strict=True)),
        mask_text=saved["mask_text"].tobytes(),
        **{name: saved[name] for name in _ARRAYS},
    )
    return Part(annotations, [Problem(*problem) for problem in problems])


def _with_sizes(part: Part, normalised: bool) -> Part:
    held, problems = part
    unknown = ~held.sizes.all(axis=1)
    sizes = held.sizes.copy()
    sizes[unknown] = image_sizes(held.image_root, held.file_names[unknown].tolist())
    held = replace(held, sizes=sizes)
    if normalised:
        held = _in_pixels(held)
        for image in np.flatnonzero(~sizes.all(axis=1)).tolist():
            message = (
                f"{held.path(image)} is missing or unreadable, and its labels need its size. "
                "Restore it, or set image_root (--image-root) to the images' folder."
            )
            problems.append(Problem("unknown-size", message))
    return Part(held, problems)


def _in_pixels(held: Annotations) -> Annotations:
    assert held.areas is not None and held.mask_spans is not None
    scales = held.sizes[held.owners]
    text, spans = bytearray(), np.zeros_like(held.mask_spans)
    for row in np.flatnonzero(held.mask_spans[:, 1] > held.mask_spans[:, 0]).tolist():
        polygons = [(np.reshape(points, (-1, 2)) * scales[row]).ravel() for points in held.segmentation(row)]
        start = len(text)
        text += json.dumps([polygon.round(2).tolist() for polygon in polygons]).encode()
        spans[row] = start, len(text)
    boxes, areas = held.boxes * np.tile(scales, 2), held.areas * scales.prod(axis=1)
    return replace(held, boxes=boxes, areas=areas, mask_spans=spans, mask_text=bytes(text))


def merge_categories(parts: Iterable[Annotations]) -> dict[str, int]:
    """Every class and its id, in order of id. The first part to give either decides; people are put first."""
    stated = [pair for part in parts for pair in zip(part.classes, part.category_ids, strict=True)]
    ids: dict[str, int] = {}
    for name, category_id in stated:
        if category_id != NO_ID and name not in ids and category_id not in ids.values():
            ids[name] = category_id
    rest = sorted({name for name, _ in stated} - set(ids))
    for name in dict.fromkeys(people_among(rest) + rest):
        ids[name] = max(ids.values(), default=0) + 1
    return dict(sorted(ids.items(), key=lambda item: item[1]))


def with_categories(part: Annotations, categories: Mapping[str, int]) -> Annotations:
    classes = tuple(categories)
    labels = np.array([*map(classes.index, part.classes), ANY_CLASS], np.int64)[part.labels]
    return replace(part, classes=classes, category_ids=tuple(categories.values()), labels=labels)


def join(parts: Sequence[Annotations]) -> Annotations:
    """Parts with the same classes as one. Official row lists describe a whole part, so they are left out."""
    if len(parts) == 1:
        return parts[0]
    columns = {name: [getattr(part, name) for part in parts] for name in (*IMAGE_COLUMNS, *BOX_COLUMNS)}
    offsets = np.cumsum([0, *(len(part.mask_text) for part in parts[:-1])])
    columns["mask_spans"] = [spans + n for spans, n in zip(columns["mask_spans"], offsets, strict=True)]
    if len({ids.dtype.kind for ids in columns["image_ids"]}) > 1:
        columns["image_ids"] = [ids.astype(str) for ids in columns["image_ids"]]
    joined: dict[str, Any] = {name: np.concatenate(pieces) for name, pieces in columns.items()}
    if len(np.unique(joined["image_ids"])) < len(joined["image_ids"]):
        joined["image_ids"] = joined["file_names"]
    starts = np.cumsum(np.concatenate([[0], *(np.diff(part.starts) for part in parts)]))
    mask_text = b"".join(part.mask_text for part in parts)
    return replace(parts[0], starts=starts, mask_text=mask_text, subsets={}, **joined)
