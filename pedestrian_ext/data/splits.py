"""Cuts of a list of images that depend on their names alone, and so are the same on every machine."""

import hashlib
import posixpath
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

SEED = 0  # Never the training seed: runs that differ in seed must share their splits.
VAL_SHARE = 0.2
VAL_SHARE_BOUNDS = (0.05, 0.5)
LARGEST_GROUP = 0.9
STRETCHES = (100, 10)  # frames

# Label Studio puts an id before an uploaded file's name, and Roboflow a hash after it.
_EXPORT_MARKS = re.compile(r"^(?!(00|19|20)\d{6})[0-9a-f]{8}-|(_[a-z]{3,4})?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_PLAIN_FOLDER = re.compile(
    r"(jpeg)?images?|imgs?1?|frames|(obj_)?(train|val|valid|test)(_data|\d{4})?", re.IGNORECASE
)
_LAST_NUMBER = re.compile(r"(.*?)(\d+)\D*")


def stem(file_name: str) -> str:
    return posixpath.splitext(posixpath.basename(file_name))[0]


def _draw(key: str) -> float:
    """A number in [0, 1) that is fixed for ``key``."""
    hashed = hashlib.sha256(f"{SEED}:{key}".encode(errors="surrogateescape")).digest()
    return int.from_bytes(hashed[:6], "big") / 2**48


def cut_by_name(file_names: Sequence[str], shares: Sequence[int]) -> list[NDArray[np.int64]]:
    """Orders images by a hash of their names and cuts them in proportion; the first takes the rest."""
    order = sorted(range(len(file_names)), key=lambda i: (_draw(stem(file_names[i])), file_names[i]))
    counts = [max(1, len(order) * share // sum(shares)) for share in shares[1:]]
    ends = np.cumsum([len(order) - sum(counts), *counts[:-1]]).clip(0)
    return [np.sort(piece) for piece in np.split(np.array(order, np.int64), ends)]


def _nested_groups(file_name: str, scene: str) -> list[str]:
    """What an image belongs to, from itself up to the widest group."""
    name = _EXPORT_MARKS.sub("", stem(file_name))
    match = _LAST_NUMBER.fullmatch(name)
    video, frame = (match[1], int(match[2])) if match else (name, 0)
    camera = re.sub(r"([-_ .:T]\d+)*[-_ .:T]*$", "", video)
    if frame >= 10**9:
        # A clock, not a count: a stretch is 1,000 seconds of Unix time, or an hour of a calendar stamp.
        frame = int(str(frame)[: 9 if str(frame)[0] == "1" else 12])
    folders = [folder for folder in file_name.split("/")[:-1] if not _PLAIN_FOLDER.fullmatch(folder)]
    stretches = [f"{video}#{frame // length}/{length}" for length in STRETCHES]
    return [*([scene] if scene else folders), camera, video, *stretches, name][::-1]


def groups_of(file_names: Sequence[str], scenes: Sequence[str]) -> list[str]:
    """Each image's widest group, except that a group with nearly all of the images is divided further."""
    nested = [_nested_groups(name, scene) for name, scene in zip(file_names, scenes, strict=True)]
    while nested:
        [(largest, count)] = Counter(levels[-1] for levels in nested).most_common(1)
        divisible = [levels for levels in nested if levels[-1] == largest and len(levels) > 1]
        if count <= LARGEST_GROUP * len(nested) or not divisible:
            break
        for levels in divisible:
            levels.pop()
    return [levels[-1] for levels in nested]


def is_by_chance(groups: Sequence[str], val: NDArray[np.int64]) -> bool:
    """Whether the hash alone chose these validation images, so that no group's size played a part."""
    return {groups[image] for image in val.tolist()} == {g for g in set(groups) if _draw(g) < VAL_SHARE}


def cut_by_group(groups: Sequence[str]) -> list[NDArray[np.int64]]:
    """Training and validation images, with each group on one side.

    A group's side depends on its own name, so added images move nothing, unless chance would leave the
    validation share outside ``VAL_SHARE_BOUNDS``, as it can with few groups.
    """
    least, most = (bound * len(groups) for bound in VAL_SHARE_BOUNDS)
    sizes = Counter(groups)
    held_out, count = set(), 0
    for draw, group in sorted((_draw(group), group) for group in sizes):
        if (draw < VAL_SHARE or count < least) and count + sizes[group] <= most:
            held_out.add(group)
            count += sizes[group]
    in_val = np.array([group in held_out for group in groups], bool)
    return [np.flatnonzero(~in_val), np.flatnonzero(in_val)]
