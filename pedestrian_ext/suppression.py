"""Suppression that tells a neighbour from a duplicate, for checkpoints and exported models alike.

It joins Soft-NMS (Bodla et al., 2017), which lowers a score in place of removing it, to Adaptive NMS (Liu et
al., 2019), where the network says how much overlap to expect.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

ALWAYS_ALLOWED = 0.4  # Up to this overlap no score falls, even beside someone who seems to be alone.
SHORTEST_FADE = 0.05


def is_plain_nms(nms: dict[str, Any]) -> bool:
    """Whether these settings of mmcv's ask for no more than an overlap, within each class or across all."""
    return nms.get("type", "nms") == "nms" and not nms.keys() & {"offset", "score_threshold", "max_num"}


def faded(
    boxes: NDArray,
    scores: NDArray,
    groups: NDArray,
    crowding: NDArray,
    iou: float,
    threshold: float,
    most: int | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The rows that are kept and their new scores, best first. Each still reaches ``threshold``.

    The best box left is kept, and lowers the scores of the others in its group. Those that overlap it by no
    more than its ``crowding`` lose nothing. From there they lose evenly more, and at ``iou`` they are
    removed. An ``iou`` of 1 changes nothing.
    """
    if iou >= 1 or not len(scores):
        order = np.argsort(-scores, kind="stable")
        order = order[scores[order] >= threshold][:most]
        return order, scores[order].astype(np.float32)
    allowed = np.minimum(np.maximum(crowding, ALWAYS_ALLOWED), iou - SHORTEST_FADE).clip(min=0)
    order, firsts, lasts = _within_reach(boxes.astype(np.float64), groups, allowed)
    x1, y1, x2, y2 = np.ascontiguousarray(boxes[order].T, np.float32)
    areas, fades = (x2 - x1) * (y2 - y1) + np.float32(1e-9), np.maximum(iou - allowed[order], 1e-9).tolist()
    left, kept = scores[order].astype(np.float32), []
    rows: list[int] = []
    while len(rows) != most and left[row := int(left.argmax())] >= threshold:
        rows.append(row)
        kept.append(left[row])
        near = slice(firsts[row], lasts[row])
        shared = np.maximum(np.minimum(x2[near], x2[row]) - np.maximum(x1[near], x1[row]), 0)
        shared *= np.maximum(np.minimum(y2[near], y2[row]) - np.maximum(y1[near], y1[row]), 0)
        spared = np.minimum((iou - shared / (areas[near] + areas[row] - shared)) / fades[row], 1)
        np.multiply(left[near], spared, out=left[near], where=(shared > 0) & (spared > 0))
        left[near][(shared > 0) & (spared <= 0)] = left[row] = -np.inf
    return order[rows], np.array(kept, np.float32)


def _within_reach(boxes: NDArray, groups: NDArray, allowed: NDArray) -> tuple[NDArray, list[int], list[int]]:
    """An order by group and from left to right, and in it the run of boxes that each one may lower.

    An IoU of t keeps two centres within (1 - t) / 2t of either box's width.
    """
    centres = np.nan_to_num((boxes[:, 0] + boxes[:, 2]) / 2)
    span = np.ptp(centres) + 1
    reach = (boxes[:, 2] - boxes[:, 0]) * (1 - allowed) / np.maximum(2 * allowed, 1e-9)
    places = centres + 3 * span * groups
    order = np.argsort(places, kind="stable")
    places, reach = places[order], np.nan_to_num(reach[order]).clip(0, span) + 0.01
    return order, places.searchsorted(places - reach).tolist(), places.searchsorted(places + reach).tolist()
