"""A run's folder: what it holds, and the rule that nothing in it is overwritten."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from mmengine.dist import master_only

from pedestrian_ext.engine.processes import from_main
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import remove_unfinished, replacing
from pedestrian_ext.weights.sources import is_remote, locate

RECORD, LAST, BEST, PREDICTIONS, SCORES = (
    "run.json",
    "last.pth",
    "best.pth",
    "predictions.json",
    "scores.json",
)
LOCK = ".lock"


def holds_results(folder: Path) -> bool:
    """A run that stopped before its first checkpoint left nothing to lose."""
    return any((folder / name).exists() for name in (LAST, BEST, PREDICTIONS, SCORES, "last_checkpoint"))


def numbered(first: Path) -> Iterator[Path]:
    """Of a folder and its siblings with -2, -3 and so on: the highest that exists, then the next ones."""
    siblings = first.parent.iterdir() if first.parent.is_dir() else ()
    matches = (re.fullmatch(rf"{re.escape(first.name)}-([1-9]\d*)", path.name) for path in siblings)
    highest = max((int(match[1]) for match in matches if match), default=1)
    return (first.with_name(f"{first.name}-{n}") if n > 1 else first for n in itertools.count(highest))


@contextmanager
def claimed(candidates: Iterator[Path], resume: bool = False) -> Iterator[Path]:
    """Holds the first candidate that no other process is using and, unless resuming, holds no results."""
    with ExitStack() as held:

        def claim() -> Path:
            folder, lock = _first_free(candidates, resume)
            held.callback(lock.release)
            remove_unfinished(folder)
            return folder

        yield from_main(claim)


def training_folders(work_dir: str | None, name: str, resume: bool) -> Iterator[Path]:
    """The given folder. Otherwise a new one under work_dirs, or to resume, the latest one there."""
    if work_dir is not None:
        return iter([Path(work_dir).expanduser().absolute()])
    return itertools.islice(numbered(Path("work_dirs", name).absolute()), 1 if resume else None)


def testing_folders(work_dir: str | None, checkpoint: Path) -> Iterator[Path]:
    """The given folder if it is free, else a new one inside it or beside the checkpoint."""
    if work_dir is None:
        return numbered(checkpoint.absolute().parent / "test")
    folder = Path(work_dir).expanduser().absolute()
    return itertools.chain([] if (folder / RECORD).exists() else [folder], numbered(folder / "test"))


def testing_folders_of(source: str, work_dir: str | None, name: str) -> Iterator[Path]:
    """The test of a download goes under work_dirs, and not beside its file in a cache."""
    return testing_folders(work_dir, Path("work_dirs", name, BEST) if is_remote(source) else locate(source))


def _first_free(candidates: Iterator[Path], resume: bool) -> tuple[Path, FileLock]:
    for folder in candidates:
        reason = "already holds a run. Add --resume to continue it, or choose another --work-dir."
        if holds_results(folder) and not resume:
            continue
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            reason = "is in use by another process. Wait for it, or choose another --work-dir."
            continue
        if resume or not holds_results(folder):  # Another process may have finished here meanwhile.
            return folder, lock
        lock.release()
    raise InputError(f"{folder} {reason}")


@master_only
def write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n", encoding="utf-8")
