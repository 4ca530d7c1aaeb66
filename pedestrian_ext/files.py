"""Where the package writes, and how."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

UNFINISHED = ".unfinished-"


def cache_dir(kind: str) -> Path:
    """The folder for one kind of cache. Anything in it can be rebuilt."""
    folder = Path(os.environ.get("PEDEXT_CACHE") or platformdirs.user_cache_dir("pedestrian_ext"), kind)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of ``path`` only if the block finishes."""
    scratch = path.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_unfinished(folder: Path) -> None:
    """Removes the scratch files of killed processes. The caller must be the folder's only writer."""
    for path in folder.glob(f"{UNFINISHED}*"):
        path.unlink(missing_ok=True)
