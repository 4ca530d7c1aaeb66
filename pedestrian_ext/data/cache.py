"""Arrays kept between runs, outside the data folder."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.files import cache_dir, replacing

MISSING = (-1, -1, -1)


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> tuple[int, int, int]:
    """What changes when a file does. The status time catches an edit that restores the modified time."""
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return MISSING
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load(kind: str, key: str) -> dict[str, NDArray]:
    """The arrays saved under ``key``; none if the entry is absent or damaged."""
    try:
        with (cache_dir(kind) / f"{key}.npz").open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except OSError, ValueError, EOFError, zipfile.BadZipFile:
        return {}


def save(kind: str, key: str, arrays: dict[str, Any]) -> None:
    # A full or read-only cache folder costs time, not the run.
    with suppress(OSError), replacing(cache_dir(kind) / f"{key}.npz") as scratch:
        np.savez(scratch, **arrays)


def per_file(
    kind: str, root: Path, names: Sequence[str], width: int, measure: Callable[[list[Path]], Sequence[Any]]
) -> NDArray[np.int64]:
    """(N, width) integers that ``measure`` derives from each file, worked out again only if it changed.

    A missing file gives zeros. Zeros are never reused, so ``measure`` can return them for a failure.
    """
    folder = os.path.join(root, "")
    stamps = np.array([stamp(os.path.join(folder, name)) for name in names], np.int64).reshape(-1, 3)
    key = digest(os.path.abspath(root))
    known = load(kind, key) or {"names": np.array([], str), "table": np.zeros((0, 3 + width), np.int64)}
    index = {name: row for row, name in enumerate(known["names"].tolist())}
    rows = np.array([index.setdefault(name, len(index)) for name in names], np.int64)
    table = np.pad(known["table"], ((0, len(index) - len(known["table"])), (0, 0)))
    present = stamps[:, 0] >= 0
    stale = present & ((table[rows, :3] != stamps).any(axis=1) | ~table[rows, 3:].any(axis=1))
    if stale.any():
        table[rows[stale], :3] = stamps[stale]
        table[rows[stale], 3:] = measure([root / names[i] for i in np.flatnonzero(stale).tolist()])
        save(kind, key, {"names": np.array(list(index)), "table": table})
    return table[rows, 3:] * present[:, None]
