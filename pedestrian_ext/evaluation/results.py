"""COCO results files, read and written."""

import re
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path, PurePosixPath

import msgspec
import numpy as np

from pedestrian_ext.data.annotations import DROPPED, Annotations
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.boxes import from_xywh, to_xywh
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.scoring import checked
from pedestrian_ext.files import replacing

RECORDS_AT_ONCE = 1 << 15
UNKNOWN = DROPPED - 1
FORM = (
    'A results file is one JSON list of {"image_id", "category_id", "bbox": [x, y, width, height], "score"}.'
)


class Record(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None


def write_results(path: str | Path, annotations: Annotations, detections: Detections) -> None:
    """Writes COCO results, each with its ``file_name``. No digit is lost, so they score the same."""
    found = checked(annotations, detections)
    ids, names = annotations.image_ids.astype(object), annotations.file_names.astype(object)
    categories = np.array(annotations.category_ids)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with replacing(Path(path)) as scratch, scratch.open("wb") as file:
        file.write(b"[")
        for start in range(0, len(found), RECORDS_AT_ONCE):
            part = found[np.arange(start, min(start + RECORDS_AT_ONCE, len(found)))]
            records = map(
                Record,
                ids[part.images],
                categories[part.labels].tolist(),
                zip(*to_xywh(part.boxes).T.tolist(), strict=True),
                part.scores.tolist(),
                names[part.images],
                strict=True,
            )
            file.write((b",\n" if start else b"") + msgspec.json.encode(list(records))[1:-1])
        file.write(b"]\n")


def read_results(path: str | Path, annotations: Annotations, notes: list[str] | None = None) -> Detections:
    """Reads any detector's COCO results. An unknown image or category is an error.

    Detections of a class that the label policy leaves out are left out too, and ``notes`` is told how many.
    """
    records = _records(Path(path))
    images, labels = ImageIndex(annotations), _labels_by_category(annotations)
    found = Detections(
        np.fromiter((images[r.image_id, r.file_name] for r in records), np.int64, len(records)),
        from_xywh(np.fromiter(chain.from_iterable(r.bbox for r in records), np.float64).reshape(-1, 4)),
        np.fromiter((r.score for r in records), np.float64, len(records)),
        np.fromiter((labels.get(r.category_id, UNKNOWN) for r in records), np.int64, len(records)),
    )
    if len(rows := np.flatnonzero(found.images < 0)):
        record = records[rows[0]]
        named = f" ({record.file_name})" if record.file_name else ""
        example = f", whose first is {annotations.image_ids[:1].item()!r} ({annotations.file_names[0]})"
        raise InputError(
            f"{path}, record {rows[0] + 1}: image {record.image_id!r}{named} is not one of this split's "
            f"{len(annotations)} images{example}. {len(rows)} of {len(records)} records are like it. "
            "Check the split, or give each record the image's file_name."
        )
    kept = found.labels >= 0
    # A file with nothing but left-out classes has been numbered some other way.
    if len(rows := np.flatnonzero(found.labels == UNKNOWN if kept.any() else ~kept)):
        known = ", ".join(f"{c} ({annotations.classes[n]})" for c, n in labels.items() if n >= 0)
        raise InputError(
            f"{path}, record {rows[0] + 1}: category_id {records[rows[0]].category_id} is not one of "
            f"{known}. {len(rows)} of {len(records)} records are like it. Renumber or remove them."
        )
    if fault := found.first_fault():
        raise InputError(f"{path}, record {fault[0] + 1}: {fault[1]}. {FORM}")
    if notes is not None and not kept.all():
        notes.append(f"{(~kept).sum()} detections are of classes that the label policy does not score.")
    return found[kept]


def _labels_by_category(annotations: Annotations) -> dict[int, int]:
    """The label that the policy gives each category of the files; negative if it is not scored."""
    labels = {}
    if annotations.source is not None:
        labels = dict(zip(annotations.source.category_ids, annotations.source_labels, strict=True))
    return labels | {category: label for label, category in enumerate(annotations.category_ids)}


def _records(path: Path) -> list[Record]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8. {FORM}") from error
    try:
        # Not strict, so that ids saved as 1.0 and numbers saved as "0.9" are read for what they are.
        return msgspec.json.decode(text, type=list[Record], strict=False)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply. {FORM}") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path}{_located(str(error), text)}. {FORM}") from error


def _located(message: str, text: str) -> str:
    """The decoder's message, with its index or byte offset turned into a record or a line."""
    if at := re.fullmatch(r"(.*) - at `\$\[(\d+)\]\.?(.*)`", message):
        return f", record {int(at[2]) + 1}{', ' if at[3] else ''}{at[3]}: {at[1]}"
    if at := re.fullmatch(r"(.*) \(byte (\d+)\)", message):
        data, offset = text.encode(), int(at[2])
        line, near = data.count(b"\n", 0, offset) + 1, data[max(offset - 40, 0) : offset + 20]
        return f", line {line}: {at[1]}, near {near.decode(errors='ignore')!r}"
    return f": {message}"


class ImageIndex(dict[tuple[int | str, str | None], int]):
    """The image that an id and a file name stand for, or -1 if they fit none or several.

    A file name outranks the id, since a detector that was run on a folder numbers the images its own way.
    """

    def __init__(self, annotations: Annotations) -> None:
        self.paths = [_path(name) for name in annotations.file_names.tolist()]
        ids = list(enumerate(map(str, annotations.image_ids.tolist())))
        # 1 could be either of 01 and 001, and so stands for neither.
        fitting = Counter(_unpadded(text) for _, text in ids)
        self.by_id = {_unpadded(text): n for n, text in ids if fitting[_unpadded(text)] == 1}
        self.by_id |= {text: n for n, text in ids}
        self.by_stem: dict[str, list[int]] = defaultdict(list)
        for image, path in enumerate(self.paths):
            self.by_stem[path.stem].append(image)

    def __missing__(self, key: tuple[int | str, str | None]) -> int:
        image_id, name = key
        numbered = self.by_id.get(str(image_id), self.by_id.get(_unpadded(str(image_id))))
        if name:
            fits = self._named(name)
            fits = [numbered] if numbered in fits else fits
        elif numbered is None and isinstance(image_id, str):
            fits = self._named(image_id) or self.by_stem.get(image_id, [])
        else:
            fits = [] if numbered is None else [numbered]
        self[key] = fits[0] if len(fits) == 1 else -1
        return self[key]

    def _named(self, name: str) -> list[int]:
        """The images whose paths end as this one does, for as far as both go."""
        path = _path(name)
        return [
            image
            for image in self.by_stem.get(path.stem, [])
            if all(a == b for a, b in zip(path.parts[::-1], self.paths[image].parts[::-1], strict=False))
        ]


def _path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def _unpadded(image_id: str) -> str:
    """Tools that take ids from file names write 000040 as 40."""
    return (image_id.lstrip("0") or "0") if image_id.isdecimal() else image_id
