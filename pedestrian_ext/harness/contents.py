"""Hashes of files' contents. A file is read again only when its size or times change."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data import cache


def file_hashes(root: Path, names: Sequence[str]) -> NDArray[np.int64]:
    """(N, 2), and zeros for a file that cannot be read. Whatever then opens it will say why."""
    return cache.per_file("contents", root, names, 2, lambda paths: [_hash(path) for path in paths])


def _hash(path: Path) -> list[int]:
    hashed = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                hashed.update(block)
    except OSError:
        return [0, 0]
    return np.frombuffer(hashed.digest()[:16], "<i8").tolist()
