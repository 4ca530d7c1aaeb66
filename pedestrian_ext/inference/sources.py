"""The images and videos in what a user points at."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pedestrian_ext.data.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".ogv", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
)
PREDICTIONS, COUNTS, DRAWINGS = "predictions.json", "counts.csv", "drawings"
FIRST_COLUMNS = ("image_id", "file_name", "frame", "seconds")  # of COUNTS


class Listing(NamedTuple):
    files: list[Path]  # images and videos, with 2.jpg before 10.jpg
    others: list[Path]
    closed: list[OSError]  # of the folders that cannot be listed


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def holds_results(folder: Path) -> bool:
    """Whether ``pedext predict`` wrote here. A run or a dataset may have files of the same names."""
    if not all(os.path.isfile(folder / name) for name in (PREDICTIONS, COUNTS)):
        return False
    with (folder / COUNTS).open("rb") as counts:
        return ",".join(FIRST_COLUMNS).encode() in counts.read(100)


def files_in(folder: Path) -> Listing:
    """The files at any depth, but not hidden ones or the results of an earlier prediction."""
    listing, files, seen = Listing([], [], []), [], set()
    for parent, folders, names in os.walk(folder, onerror=listing.closed.append, followlinks=True):
        ours = (PREDICTIONS, COUNTS, DRAWINGS) if holds_results(Path(parent)) else ()
        if (real := os.path.realpath(parent)) in seen:  # by a link
            folders[:], names = [], []
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ours)
        files += [Path(parent, name) for name in names if not name.startswith(".") and name not in ours]
    if not seen:
        raise listing.closed[0]
    for file in sorted(files, key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)), path)):
        is_wanted = file.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES
        (listing.files if is_wanted else listing.others).append(file)
    return listing
