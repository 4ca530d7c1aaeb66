"""An exported model's raw outputs as detections, by the rules of ``models.heads.detections``."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.inference.network import Card, Found
from pedestrian_ext.suppression import faded


def detections(
    candidates: Sequence[NDArray], threshold: float, iou: float | None, card: Card, most: int | None = None
) -> Found:
    """``candidates`` are one image's boxes, scores and, where the graph has it, crowding.

    Detections beyond the best ``most`` may be left out.
    """
    boxes, scores, *crowding = candidates
    found, rows = above(boxes, scores, threshold, card.multi_label)
    if iou is None:
        return found
    if not crowding:
        return suppress(found, iou, card.class_agnostic)
    groups = found.labels * (not card.class_agnostic)
    kept, scores = faded(found.boxes, found.scores, groups, crowding[0][rows, 0], iou, threshold, most)
    return found.take(kept)._replace(scores=scores)


def above(boxes: NDArray, scores: NDArray, threshold: float, multi_label: bool) -> tuple[Found, NDArray]:
    """The candidates that reach the threshold, and their rows. ``scores`` is (candidates, classes)."""
    passed = scores >= threshold
    if not multi_label:
        passed &= scores == scores.max(axis=1, keepdims=True)
    rows, labels = np.nonzero(passed)
    found = Found(boxes[rows], scores[rows, labels], labels)
    order = np.argsort(-found.scores, kind="stable")
    return found.take(order), rows[order]


def suppress(found: Found, iou: float, class_agnostic: bool = False) -> Found:
    """NMS: removes each box that overlaps a kept one of its class by more than ``iou``."""
    if iou >= 1:
        return found
    xywh = found.boxes.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    groups = np.zeros_like(found.labels) if class_agnostic else found.labels
    empty = (xywh[:, 2:] <= 0).any(axis=1)  # They overlap nothing, though OpenCV takes them for equal.
    kept = np.array(empty)
    for group in set(groups[~empty].tolist()):
        rows = np.flatnonzero((groups == group) & ~empty)
        # The rows are in order already. OpenCV would drop a score of exactly 0.
        ranks = list(range(len(rows), 0, -1))
        kept[rows[cv2.dnn.NMSBoxes(xywh[rows].tolist(), ranks, 0, iou)]] = True
    return found.take(kept)


def in_original_pixels(found: Found, meta: dict[str, Any]) -> Found:
    (top, _, left, _), (height, width) = meta["pad_param"], meta["ori_shape"]
    shift, scale, limit = np.array(
        [(left, top) * 2, meta["scale_factor"] * 2, (width, height) * 2], np.float32
    )
    return found._replace(boxes=((found.boxes - shift) / scale).clip(0, limit))
