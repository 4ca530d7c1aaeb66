"""MOTChallenge sequences, from MOT15 to MOT20, and CVAT's export in that layout."""

import configparser
import math
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pedestrian_ext.data.formats.layout import Layout, Rows, by_split, numbered
from pedestrian_ext.data.formats.text import lines, number_rows, read_text, whole
from pedestrian_ext.data.formats.tree import Tree
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.data.splits import stem
from pedestrian_ext.errors import InputError

CLASSES = (
    *("pedestrian", "person-on-vehicle", "car", "bicycle", "motorbike", "other-vehicle", "static-person"),
    *("distractor", "occluder", "occluder-on-ground", "occluder-full", "reflection", "crowd"),
)
MAX_FRAMES = 1_000_000


class _Sequence(NamedTuple):
    folder: str
    labels: str | None  # gt.txt
    info: str | None  # seqinfo.ini
    class_names: str | None  # CVAT's labels.txt


def find(tree: Tree) -> Layout | None:
    if tree.only and not tree.candidates("gt.txt", "seqinfo.ini"):
        return None
    files = {name.lower(): name for name in tree.ending(".txt", ".ini")}
    pattern = re.compile(r"(|.*/)(gt/gt\.txt|seqinfo\.ini)", re.IGNORECASE)
    folders = sorted({match[1] for name in files.values() if (match := pattern.fullmatch(name))})
    # MOT17 ships each video three times, once for each public detector.
    distinct = list({_video(folder): folder for folder in folders[::-1]}.values())
    notes = ["Each video is read once, not once for each detector."] if len(distinct) < len(folders) else []
    sequences = [
        _Sequence(f, *(files.get(f.lower() + name) for name in ("gt/gt.txt", "seqinfo.ini", "gt/labels.txt")))
        for f in sorted(distinct)
    ]
    if not sequences and tree.only:
        sequences = [_Sequence("", tree.only, None, None)]
    if not sequences:
        return None
    by_folder = {sequence.folder: sequence for sequence in sequences}
    parts = {
        split: partial(_read, tree, [by_folder[folder] for folder in members])
        for split, members in by_split(by_folder, notes, by_folder=True).items()
    }
    own_classes = any(sequence.class_names for sequence in sequences)
    return Layout(dict(parts), None if own_classes else numbered(CLASSES), notes=notes)


def _video(folder: str) -> str:
    return re.sub(r"-(DPM|FRCNN|SDP)$", "", folder.rstrip("/"))


def _read(tree: Tree, sequences: Sequence[_Sequence]) -> Rows:
    rows = Rows(tree.image_root)
    rows.labelled = any(sequence.labels for sequence in sequences)
    for sequence in sequences:
        if rows.labelled and not sequence.labels:
            message = (
                f"{tree.root / sequence.folder} has no gt/gt.txt. Restore it, or move the sequence away."
            )
            rows.problems.append(Problem("missing-labels", message))
        else:
            _add_sequence(rows, tree, sequence, alone=len(sequences) == 1)
    return rows


def _add_sequence(rows: Rows, tree: Tree, sequence: _Sequence, alone: bool) -> None:
    place = str(tree.root / (sequence.info or sequence.labels or ""))
    info = _read_info(tree.root / sequence.info) if sequence.info else {}
    width, height, length = (whole(info.get(k, 0), place, k) for k in ("imwidth", "imheight", "seqlength"))
    table = list(number_rows(tree.root / sequence.labels)) if sequence.labels else []
    if sequence.labels and not table:
        raise InputError(f"{tree.root / sequence.labels} is empty. Restore it, or move the sequence away.")
    labelled = [whole(values[0], where, "frame") for where, values in table]
    if max([length, *labelled]) > MAX_FRAMES:
        raise InputError(
            f"{place}: the sequence has more than the limit of {MAX_FRAMES:,} frames. Cut it up."
        )
    folder = f"{sequence.folder}{info.get('imdir', 'img1')}/"
    present = _frames_in(
        tree, folder, from_cvat=sequence.class_names is not None, first=min(labelled, default=1)
    )
    frames = sorted({*labelled, *(present or range(1, length + 1))})
    if len(frames) < length:
        message = f"{place} counts {length} frames; the {len(frames)} with an image or a label are read."
        rows.problems.append(Problem("short-sequence", message, blocks=False))
    # A video's side of a split must not depend on which detector's copy of it was unpacked.
    title, scene = (
        posixpath.basename(name) for name in (sequence.folder.rstrip("/"), _video(sequence.folder))
    )
    images = {}
    for frame in frames:
        name = present.get(frame) or f"{folder}{frame:06d}{info.get('imext', '.jpg')}"
        image_id = frame if alone else f"{title}/{frame:06d}"
        images[frame] = rows.add_image(place, name, (width, height), image_id, scene)

    own = [line for _, line in lines(tree.root / sequence.class_names)] if sequence.class_names else []
    for name, category_id in numbered(own).items():
        rows.declare(name, category_id)
    for frame, (where, values) in zip(labelled, table, strict=True):
        if len(values) < 6 or len(values) != len(table[0][1]):
            raise InputError(
                f"{where}: expected 'frame, id, x, y, width, height, ...' with the same columns on every "
                f"line, found {len(values)}. Restore the file if it was cut short."
            )
        _add_box(rows, images[frame], where, values, own)


def _add_box(rows: Rows, image: int, where: str, values: list[float], own_classes: Sequence[str]) -> None:
    classes = own_classes or CLASSES
    # MOT15 has ten columns, of which the last three are a position in the world, not class and visibility.
    described = len(values) in (8, 9) or (len(values) > 9 and bool(own_classes))
    label = values[7] if described and values[7] != -1 else 1
    if label not in range(1, len(classes) + 1):
        raise InputError(f"{where}: the class must be from 1 to {len(classes)}, not {label:g}. Correct it.")
    visibility = values[8] if described and len(values) > 8 and values[8] >= 0 else math.nan
    # The benchmark flags every other class as well, but what becomes of those is for the label policy to say.
    ignored = len(values) > 6 and values[6] == 0 and (label == 1 or bool(own_classes))
    origin = 0 if own_classes else 1  # The benchmark counts pixels from 1, and CVAT from 0.
    x, y = values[2] - origin, values[3] - origin
    rows.add_box(
        where, image, classes[int(label) - 1], (x, y, x + values[4], y + values[5]), ignored, visibility
    )


def _frames_in(tree: Tree, folder: str, from_cvat: bool, first: int) -> dict[int, str]:
    """The image of each frame. ``first`` is the lowest frame with a label."""
    names = tree.images_by_folder.get(folder.rstrip("/"), [])
    if not names and tree.images_elsewhere and folder.count("/") == 1:
        names = tree.images_by_folder.get("", [])
    if from_cvat:
        return dict(enumerate(names, 1))
    if not all(stem(name).isdecimal() for name in names):
        return dict(enumerate(sorted(names, key=_by_number), 1))
    frames = {int(stem(name)): name for name in names}
    # The format counts frames from 1, even where the tool that cut the video counted from 0.
    return {frame + 1: name for frame, name in frames.items()} if 0 in frames and first > 0 else frames


def _by_number(name: str) -> str:
    """Sorts frame2 before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _read_info(path: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(path), str(path))
    except configparser.Error as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}. Correct it.") from None
    return {key: value.strip('"') for section in parser.values() for key, value in section.items()}
