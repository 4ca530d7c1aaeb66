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

    A box cut by a tile's edge is dropped. Of the boxes that different tiles give one person, the best is
    kept. Two boxes of one tile are never merged, so people who stand close stay apart.
    """
    parts = [_uncut(view, found, views[-1]) for view, found in zip(views, results, strict=True)]
    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    sources = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    order = np.argsort(-found.scores, kind="stable")
    found, sources = found.take(order), sources[order]
    x1, y1, x2, y2 = np.ascontiguousarray(found.boxes.T)
    areas, kept = (x2 - x1) * (y2 - y1), np.ones(len(order), bool)
    for row in range(len(order)):
        if not kept[row]:
            continue
        near = np.flatnonzero(kept & (x1 < x2[row]) & (x2 > x1[row]) & (y1 < y2[row]) & (y2 > y1[row]))
        near = near[
            (near > row) & (sources[near] != sources[row]) & (found.labels[near] == found.labels[row])
        ]
        widths = np.minimum(x2[near], x2[row]) - np.maximum(x1[near], x1[row])
        shared = widths * (np.minimum(y2[near], y2[row]) - np.maximum(y1[near], y1[row]))
        iou = shared / (areas[near] + areas[row] - shared)
        same = near[np.argsort(-iou, kind="stable")[: np.count_nonzero(iou > SAME_PERSON)]]
        kept[same[np.unique(sources[same], return_index=True)[1]]] = False  # each tile's closest
        # The others may be neighbours. The kept box's tile has its own boxes for those that it holds whole.
        kept[same[~_is_cut(found.boxes[same], views[sources[row]], views[-1])]] = False
    return found.take(kept)


def _uncut(view: Window, found: Found, whole: Window) -> Found:
    boxes = found.boxes + np.array([view.left, view.top] * 2, np.float32)
    return found._replace(boxes=boxes).take(~_is_cut(boxes, view, whole))


def _is_cut(boxes: NDArray, view: Window, whole: Window) -> NDArray[np.bool_]:
    """Whether each box reaches an edge of the tile that is not an edge of the image."""
    margin = EDGE * max(view.right - view.left, view.bottom - view.top)
    room = (boxes - view) * (1, 1, -1, -1)
    return ((room < margin) & np.not_equal(view, whole)).any(axis=1)
