"""The same picture in two splits, even if it was renamed, resized or compressed again."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pedestrian_ext.bars import Bar
from pedestrian_ext.cores import allowed_cores
from pedestrian_ext.data import cache
from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.images import read_image
from pedestrian_ext.data.problems import Problem
from pedestrian_ext.errors import InputError

_SIDE, _BAND = 64, 16
BITS = _BAND * _BAND
NEAR = 40  # differing bits, at most: saving again changes about 4, another picture about half
_BLOCK = 1024
_COSINES = np.cos(np.pi / _SIDE * np.outer(np.arange(1, _BAND + 1), np.arange(_SIDE) + 0.5))


def picture_hashes(annotations: Annotations) -> NDArray[np.int64]:
    """(I, 4) a perceptual hash of each image; zeros where it does not decode to its end. Cached."""

    def measure(paths: list[Path]) -> list[NDArray[np.int64]]:
        with ThreadPoolExecutor(min(8, len(allowed_cores()))) as pool:
            hashes = pool.map(_hash, paths)
            return list(Bar(hashes, "Reading images", len(paths), delay=1))

    names = annotations.file_names.tolist()
    return cache.per_file("picture-hashes", annotations.image_root, names, BITS // 64, measure)


def _hash(path: Path) -> NDArray[np.int64]:
    """Whether each of the lowest spatial frequencies is above their median. A flat image has all bits set."""
    try:
        image = Image.fromarray(read_image(path, at_least=2 * _SIDE))
    except InputError:
        return np.zeros(BITS // 64, np.int64)
    small = np.asarray(image.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    spectrum = (_COSINES @ small @ _COSINES.T).round(1)
    return np.packbits(spectrum >= np.median(spectrum)).view(np.int64)


def shared_pictures(
    splits: Mapping[str, Annotations], hashes: Mapping[str, NDArray[np.int64]]
) -> Iterator[Problem]:
    """A problem for each image that an earlier split has too, or very nearly."""
    for earlier, later in combinations(splits, 2):
        for image, twin, distance in _nearest(hashes[later], hashes[earlier]):
            likeness = "the same picture as" if distance == 0 else "nearly the same picture as"
            message = (
                f"{splits[later].path(image)} ({later}) is {likeness} {splits[earlier].path(twin)} "
                f"({earlier}), which inflates scores. Keep one, or put both in one split."
            )
            yield Problem("duplicate-image", message, blocks=False)


def _nearest(queries: NDArray[np.int64], others: NDArray[np.int64]) -> Iterator[tuple[int, int, int]]:
    (asked, query_signs), (offered, other_signs) = _signs(queries), _signs(others)
    for start in range(0, len(asked) if len(offered) else 0, _BLOCK):
        agreement = query_signs[start : start + _BLOCK] @ other_signs.T
        distances = (BITS - agreement.max(axis=1)) / 2
        for row in np.flatnonzero(distances <= NEAR):
            yield int(asked[start + row]), int(offered[agreement[row].argmax()]), int(distances[row])


def _signs(hashes: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The images that show something, and their bits as +1 and -1, so that a product counts agreement."""
    bits = np.unpackbits(np.ascontiguousarray(hashes).view(np.uint8), axis=1)
    usable = np.flatnonzero(np.abs(bits.mean(axis=1) - 0.5) < 0.1)
    return usable, bits[usable].astype(np.float32) * 2 - 1
