"""One text file with a line for each image: ``path x1,y1,x2,y2,class ...``. RTTS is passed round in it."""

import re
from collections.abc import Sequence
from functools import partial

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split
from pedestrian_ext.data.formats.text import lines, numbers
from pedestrian_ext.data.formats.tree import Tree, by_folder
from pedestrian_ext.data.formats.voc import from_inclusive
from pedestrian_ext.errors import InputError

RTTS_CLASSES = ("person", "car", "bus", "bicycle", "motorbike")
_IMAGE = r"\.(?:jpe?g|png|bmp|webp|tiff?)"
_LINE = re.compile(rf"(.*?{_IMAGE})(\s.*|)", re.IGNORECASE)
_SAMPLE = re.compile(rf"{_IMAGE}\s+(-?[\d.]+, ?){{4}}\d".encode(), re.IGNORECASE)
_MOST_LISTS = 20  # A folder of more text files than this has one for each image.


def find(tree: Tree) -> Layout | None:
    folders = by_folder(tree.candidates(".txt")).values()
    files = [name for names in folders if len(names) <= _MOST_LISTS for name in names]
    files = [name for name in files if _SAMPLE.search(tree.head(name))]
    if not files:
        return None
    rtts = "rtts" in files[0].lower() or b"RTTS" in tree.head(files[0])
    notes = (
        ["This list is a conversion of RTTS, without the difficult boxes of its XML files."] if rtts else []
    )
    parts = {split: partial(_read, tree, names, rtts) for split, names in by_split(files, notes).items()}
    return Layout(dict(parts), protocol="voc" if rtts else None, notes=notes)


def _read(tree: Tree, files: Sequence[str], rtts: bool) -> Rows:
    rows = Rows(tree.image_root, inclusive=rtts)
    for file in files:
        for where, line in lines(tree.root / file):
            match = _LINE.fullmatch(line)
            if match is None:
                raise InputError(f"{where}: expected an image's path, then its boxes. Correct or remove it.")
            image = rows.add_image(where, tree.image_named(match[1].replace("\\", "/"), file, "JPEGImages"))
            for text in re.sub(r",\s+", ",", match[2]).split():
                *box, label = numbers(text.split(","), where)
                if (
                    len(box) != 4
                    or not label.is_integer()
                    or not 0 <= label < 2**31
                    or (rtts and label >= len(RTTS_CLASSES))
                ):
                    raise InputError(f"{where}: expected 'x1,y1,x2,y2,class', found '{text}'. Correct it.")
                if rtts:
                    rows.add_box(where, image, RTTS_CLASSES[int(label)], from_inclusive(box))
                else:
                    rows.declare(str(int(label)), int(label) + 1)
                    rows.add_box(where, image, str(int(label)), box)
    return rows
