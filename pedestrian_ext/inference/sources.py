"""The images and videos in what a user points at."""

import os
import re
from pathlib import Path

from pedestrian_ext.data.images import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (
    ".mp4",
    ".avi",
    ".mov",
    ".mkv",
    ".webm",
    ".m4v",
    ".mpg",
    ".mpeg",
    ".wmv",
    ".flv",
    ".mts",
    ".ts",
)
PREDICTIONS, COUNTS, DRAWINGS = "predictions.json", "counts.csv", "drawings"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def files_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images and videos at any depth, with 2.jpg before 10.jpg, and then the other files.

    Hidden files, and the results of an earlier prediction, are in neither list.
    """

    def refuse(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        ours = (PREDICTIONS, COUNTS, DRAWINGS) if {PREDICTIONS, COUNTS} <= set(names) else ()
        if (real := os.path.realpath(parent)) in seen:  # by a link
            folders[:], names = [], []
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in ours)
        files += [Path(parent, name) for name in names if not name.startswith(".") and name not in ours]
    files.sort(key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path))
    wanted = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    return [f for f in files if f.suffix.lower() in wanted], [
        f for f in files if f.suffix.lower() not in wanted
    ]
