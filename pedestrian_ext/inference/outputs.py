"""What ``pedext predict`` writes. Everything is written as it comes, so memory stays constant."""

import csv
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, TextIO

import msgspec
import numpy as np

from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.network import Card, Found
from pedestrian_ext.inference.sources import COUNTS, DRAWINGS, FIRST_COLUMNS, PREDICTIONS, holds_results


def results_folder(out: str | Path | None, source: Path, overwrite: bool) -> Path:
    """The given folder, if nothing in it would be lost, or else a new one under work_dirs."""
    if out is None:
        folders = (Path("work_dirs", "predict" + f"-{n}" * (n > 1)) for n in count(1))
        return next(folder for folder in folders if not folder.exists())
    folder = Path(out).expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    taken = [folder / name for name in (PREDICTIONS, COUNTS, DRAWINGS) if os.path.lexists(folder / name)]
    if not taken:
        return folder
    if not holds_results(folder):
        raise InputError(f"{taken[0]} is in the way, and is not from pedext predict. Choose another --out.")
    if source.resolve().is_relative_to((folder / DRAWINGS).resolve()):
        raise InputError(f"{source} is among the results in {folder}. Choose another --out.")
    if not overwrite:
        raise InputError(f"{folder} already holds predictions. Choose another --out, or add --overwrite.")
    return folder


def printable(name: str) -> str:
    """A file's name as valid text, even if its bytes are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def on_terminal(text: str) -> str:
    """The same, with no character that a terminal would act on."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in printable(text))


class Tables:
    """predictions.json and counts.csv. Images and frames are numbered from 1, in the order of the rows."""

    def __init__(self, records: BinaryIO, counts: TextIO, card: Card) -> None:
        self.records, self.counts, self.card = records, csv.writer(counts), card
        self.rows = self.images = self.detections = 0
        self.counts.writerow([*FIRST_COLUMNS, *map(_text, card.classes), "problem"])
        counts.flush()  # It marks the folder as ours, even if the process is killed.

    def add(self, name: str, found: Found, frame: int | None = None, seconds: float | None = None) -> None:
        totals = np.bincount(found.labels, minlength=len(self.card.classes)).tolist()
        self._row(name, frame, None if seconds is None else f"{seconds:.3f}", *totals, None)
        self.images += 1
        image = {"image_id": self.rows, "file_name": printable(name)} | ({"frame": frame} if frame else {})
        for (x1, y1, x2, y2), score, label in zip(*(column.tolist() for column in found), strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            record = image | {"category_id": self.card.category_ids[label], "bbox": box, "score": score}
            self.records.write((b",\n" if self.detections else b"") + msgspec.json.encode(record))
            self.detections += 1

    def add_problem(self, name: str, problem: str) -> None:
        """Its counts stay empty, so that they cannot be taken for zeros."""
        self._row(name, None, None, *[None] * len(self.card.classes), _text(problem))

    def _row(self, name: str, *cells: object) -> None:
        self.rows += 1
        self.counts.writerow([self.rows, _text(name), *cells])


@contextmanager
def tables(folder: Path, card: Card, overwrite: bool) -> Iterator[Tables]:
    """A run that is stopped leaves valid files with what it had found."""
    folder.mkdir(parents=True, exist_ok=True)
    if overwrite:
        if (folder / DRAWINGS).exists():
            shutil.rmtree(folder / DRAWINGS)
        for name in PREDICTIONS, COUNTS:
            (folder / name).unlink(missing_ok=True)
    with (
        (folder / PREDICTIONS).open("xb") as records,
        (folder / COUNTS).open("x", encoding="utf-8", newline="") as counts,
    ):
        written = Tables(records, counts, card)
        records.write(b"[")
        try:
            yield written
        finally:
            records.write(b"]\n")


def _text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return "'" * cell.lstrip(" ").startswith(tuple("=+-@\t\r\n")) + printable(cell)
