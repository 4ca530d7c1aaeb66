"""One module for each format. Its ``find`` returns the ``Layout`` of a ``Tree``, or None."""

from collections.abc import Callable
from dataclasses import replace

from pedestrian_ext.data.formats import box_list, citypersons, coco, crowdhuman, mot, voc, widerperson, yolo
from pedestrian_ext.data.formats.layout import Layout
from pedestrian_ext.data.formats.tree import Tree
from pedestrian_ext.errors import InputError, nearest

# Where a folder holds several, the first wins: originals before conversions, richer before poorer.
FORMATS: dict[str, Callable[[Tree], Layout | None]] = {
    "widerperson": widerperson.find,
    "crowdhuman": crowdhuman.find,
    "citypersons": citypersons.find,
    "mot": mot.find,
    "coco": coco.find,
    "voc": voc.find,
    "yolo": yolo.find,
    "box-list": box_list.find,
}


def find_layout(tree: Tree, data_format: str | None) -> tuple[str, Layout]:
    if data_format is not None and data_format not in FORMATS:
        raise InputError(f"There is no data format '{data_format}'. {nearest(data_format, FORMATS)}")
    names = list(FORMATS) if data_format is None else [data_format]
    for position, name in enumerate(names):
        if layout := FORMATS[name](tree):
            if others := [other for other in names[position + 1 :] if _holds(tree, other)]:
                note = f"Read as {name}; data_format (--format) can choose {' or '.join(others)} instead."
                layout = replace(layout, notes=[note, *layout.notes])
            return name, layout
    raise InputError(
        f"{tree.path} holds no annotations laid out as {', '.join(names)}. "
        "Give the folder of the unpacked download, or its annotation file."
    )


def _holds(tree: Tree, data_format: str) -> bool:
    try:
        return FORMATS[data_format](tree) is not None
    except InputError:
        return False  # A fault in files that are not read must not stop those that are.
