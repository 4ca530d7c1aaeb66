"""Large images in overlapping pieces, so that small people keep their pixels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.inference.network import Found

OVERLAP = 0.25  # of a tile, at least
EDGE = 0.01  # of a tile: a box that ends this near a cut is taken to go on beyond it
SAME_PERSON = 0.5  # IoU


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def windows(size: tuple[int, int], tile: tuple[int, int]) -> list[Window]:
    """Tiles, then tiles twice as large, and so on up to the whole image, which comes last.

    Someone too large for the overlap of one level is whole at the next, and still large enough there.
    """
    (width, height), (w, h) = size, (min(tile[0], size[0]), min(tile[1], size[1]))
    level = [Window(x, y, x + w, y + h) for y in _starts(height, h) for x in _starts(width, w)]
    return level if len(level) == 1 else level + windows(size, (2 * tile[0], 2 * tile[1]))


def _starts(length: int, side: int) -> list[int]:
    steps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    return np.linspace(0, length - side, steps + 1).round().astype(int).tolist()


def merge(views: Sequence[Window], results: Sequence[Found]) -> Found:
    """One result from those of all the ``windows``.

    A box cut by a tile's edge is dropped. The rest are grouped, closest first, with at most one box of each
    tile in a group, so people who stand close stay apart. Each group gives one box, as a rule its best.
    """
    parts = [_uncut(view, found, views[-1]) for view, found in zip(views, results, strict=True)]
    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(-found.scores, kind="stable")
    sources = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])[order].tolist()
    found = found.take(order)
    pairs = _close_pairs(found)

    groups = _Groups(sources)
    for _, better, worse in sorted(pairs, reverse=True):
        groups.join(better, worse)
    chosen = {row: row for row in range(len(order)) if groups.best(row) == row}  # by group
    # Each tile has its own near misses of a person, and taking the best of each would add them up. So the
    # tile that gave a box also speaks for the lesser groups around it, if it holds them whole.
    for _, better, worse in pairs:
        if better in chosen and chosen.get(worse) == worse:
            tile = sources[chosen[better]]
            if tile in groups.members[worse]:
                chosen[worse] = groups.members[worse][tile]
            elif not _is_cut(found.boxes[worse, None], views[tile], views[-1])[0]:
                del chosen[worse]
    return found.take(np.array(sorted(chosen.values()), np.int64))


class _Groups:
    """Rows in disjoint sets. A set is known by its lowest row, which has its best score."""

    def __init__(self, sources: list[int]) -> None:
        self.parents = list(range(len(sources)))
        self.members = [{source: row} for row, source in enumerate(sources)]  # by tile

    def best(self, row: int) -> int:
        while self.parents[row] != row:
            row = self.parents[row]
        return row

    def join(self, *rows: int) -> None:
        first, second = sorted(map(self.best, rows))
        if self.members[first].keys().isdisjoint(self.members[second]):
            self.parents[second] = first
            self.members[first] |= self.members[second]


def _close_pairs(found: Found) -> list[tuple[float, int, int]]:
    """The IoU and the two rows of each pair that may be one person, in the order of the first row."""
    x1, y1, x2, y2 = np.ascontiguousarray(found.boxes.T)
    areas, pairs = (x2 - x1) * (y2 - y1), []
    for row in range(len(areas)):
        near = np.flatnonzero((x1 < x2[row]) & (x2 > x1[row]) & (y1 < y2[row]) & (y2 > y1[row]))
        near = near[(near > row) & (found.labels[near] == found.labels[row])]
        widths = np.minimum(x2[near], x2[row]) - np.maximum(x1[near], x1[row])
        shared = widths * (np.minimum(y2[near], y2[row]) - np.maximum(y1[near], y1[row]))
        overlaps = zip((shared / (areas[near] + areas[row] - shared)).tolist(), near.tolist(), strict=True)
        pairs += [(iou, row, other) for iou, other in overlaps if iou > SAME_PERSON]
    return pairs


def _uncut(view: Window, found: Found, whole: Window) -> Found:
    boxes = found.boxes + np.array([view.left, view.top] * 2, np.float32)
    return found._replace(boxes=boxes).take(~_is_cut(boxes, view, whole))


def _is_cut(boxes: NDArray, view: Window, whole: Window) -> NDArray[np.bool_]:
    """Whether each box reaches an edge of the tile that is not an edge of the image."""
    margin = EDGE * max(view.right - view.left, view.bottom - view.top)
    room = (boxes - view) * (1, 1, -1, -1)
    return ((room < margin) & np.not_equal(view, whole)).any(axis=1)
