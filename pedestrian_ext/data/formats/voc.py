"""Pascal VOC: an XML file for each image, as in RTTS and DAWN."""

import posixpath
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split
from pedestrian_ext.data.formats.text import flag, lines, numbers, whole
from pedestrian_ext.data.formats.tree import Tree, grouped, is_split_list, split_lists
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

_ROOT_TAG = re.compile(rb"<(!DOCTYPE\s+)?annotation[\s>]", re.IGNORECASE)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(tree: Tree) -> Layout | None:
    files = tree.candidates(".xml")
    if tree.only is None:
        files = tree.in_folders_where(files, _ROOT_TAG.search)
    if not files:
        return None
    notes: list[str] = []
    parts: dict[str, Callable[[], Rows]]
    if lists := _split_lists(tree):
        parts = {split: partial(_read_listed, tree, files, lists, split) for split in lists}
    else:
        parts = {
            split: partial(_read_all, tree, names) for split, names in by_split(files, notes, True).items()
        }
    return Layout(parts, protocol="voc", notes=notes)


def from_inclusive(box: Sequence[float]) -> Sequence[float]:
    """VOC's 1-based pixels, both ends included, as continuous corners. An inverted box stays inverted."""
    x1, y1, x2, y2 = box
    return box if x2 < x1 or y2 < y1 else (x1 - 1, y1 - 1, x2, y2)


def _split_lists(tree: Tree) -> dict[str, list[str]]:
    names = [name for name in tree.candidates(".txt") if is_split_list(name)]
    names = [name for name in names if re.search(r"(^|/)imagesets/(main/)?[^/]+$", name.lower())]
    lists = split_lists(names)
    return {split: found for split, found in lists.items() if any(tree.head(name).strip() for name in found)}


def _read_listed(tree: Tree, files: Sequence[str], lists: dict[str, list[str]], split: str) -> Rows:
    by_stem = grouped(files, stem)
    folders = {posixpath.basename(posixpath.dirname(name)) for name in files}
    ids = {name: list(lines(tree.root / name)) for found in lists.values() for name in found}
    held_out = {line for name in lists.get("val", []) for _, line in ids[name]}
    entries = []
    for id_list in lists[split]:
        base = id_list[: id_list.lower().rindex("imagesets")]
        for where, line in ids[id_list]:
            if line in held_out and stem(id_list).lower() == "trainval":
                continue
            found = by_stem.get(posixpath.basename(line)) or by_stem.get(stem(line), [])
            found = [name for name in found if name.startswith(base)] or found
            # Where the files lie in the id's own folder, a namesake in another labels another image.
            if (folder := posixpath.dirname(line)) and posixpath.basename(folder) in folders:
                found = [name for name in found if f"/{posixpath.dirname(name)}".endswith(f"/{folder}")]
            exact = [name for name in found if name[:-4].endswith(f"/{line}")]
            entries.append((where, line, id_list, next(iter(exact + found), None)))

    rows = Rows(tree.image_root, inclusive=True)
    rows.labelled = split != "test" or any(file for *_, file in entries)
    for where, line, id_list, file in entries:
        if file:
            _add_file(rows, tree, file, where)
        elif rows.labelled:
            message = f"{where}: {line}.xml is missing. Restore it, or remove the id from the list."
            rows.problems.append(Problem("missing-labels", message))
        else:
            rows.add_image(where, tree.image_named(f"{line}.jpg", id_list, "JPEGImages"))
    listed = {name for found in ids.values() for _, line in found for name in (stem(line), line)}
    for name in files:
        if stem(name) not in listed:
            rows.leave_out(tree.root / name, "is in no list of ImageSets")
    return rows


def _read_all(tree: Tree, files: Sequence[str]) -> Rows:
    rows = Rows(tree.image_root, inclusive=True)
    annotated = {_add_file(rows, tree, file, str(tree.root / file)) for file in files}
    if tree.only is None:
        elsewhere = set(tree.ending(".xml")).difference(files)
        claimed = {tree.image_for_label(file) for file in elsewhere}
        for name in tree.images_beside(annotated):
            if name not in claimed:
                rows.leave_out(tree.image_root / name, "has no XML file")
    return rows


def _add_file(rows: Rows, tree: Tree, file: str, listed_at: str) -> str:
    """Returns the name of the file's image."""
    path = tree.root / file
    root = _parse(path)
    name = tree.image_for_label(file, _text(root, "filename").replace("\\", "/"))
    width, height = (whole(_text(root, f"size/{side}") or 0, str(path), side) for side in ("width", "height"))
    image = rows.add_image(listed_at, name, (width, height))
    for element in root.iter("object"):
        where = f"{path}, line {element.get('line')}"
        label, box = _text(element, "name"), element.find("bndbox")
        if not label or box is None:
            raise InputError(f"{where}: an <object> needs a <name> and a <bndbox>. Correct or remove it.")
        corners = numbers([_text(box, corner) for corner in _CORNERS], where)
        rows.add_box(where, image, label, from_inclusive(corners), flag(_text(element, "difficult"), where))
    return name


def _text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _parse(path: Path) -> Element:
    """The document with its tags in lower case and each element's line. Entities are refused."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: XML entities are not read. Remove them.")

    parser.buffer_text = True
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.lower(), {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber}: not valid XML ({str(error).partition(': line')[0]}). "
            "Restore the file if it was cut short, or save it as UTF-8."
        ) from None
    finally:
        # The handlers refer to the parser, and such a cycle would keep every document in memory.
        parser.StartElementHandler = parser.EntityDeclHandler = parser.SkippedEntityHandler = None
    root = builder.close()
    if root.tag != "annotation":
        raise InputError(f"{path} is not a Pascal VOC file: its root is <{root.tag}>. Export as VOC or COCO.")
    return root
