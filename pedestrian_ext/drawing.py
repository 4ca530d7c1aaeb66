"""Boxes drawn on an image, legibly even in a crowd."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from pedestrian_ext.files import replacing

# BGR. Okabe and Ito's colours, which people with colour blindness can tell apart.
PALETTE = ((0, 159, 230), (233, 180, 86), (115, 158, 0), (66, 228, 240), (167, 121, 204), (0, 94, 213))
IGNORED_COLOUR = (170, 170, 170)
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_CAPTIONED_SHARE = 0.12  # of the image, at most


def draw_boxes(
    image: NDArray[np.uint8],
    boxes: ArrayLike,
    captions: Sequence[str] | None = None,
    labels: ArrayLike | None = None,
    ignored: ArrayLike | None = None,
) -> NDArray[np.uint8]:
    """A copy of a BGR image with xyxy boxes, coloured by label; ignore regions are grey and crossed.

    Small boxes get thin lines. A caption is left out if it would cover an earlier one or bury the image,
    so pass the most important boxes first.
    """
    canvas = np.array(image, order="C")
    height, width = canvas.shape[:2]
    corners = np.asarray(boxes, float).reshape(-1, 4).clip(0, [width - 1, height - 1] * 2).round().astype(int)
    classes = np.zeros(len(corners), int) if labels is None else np.asarray(labels, int)
    regions = np.zeros(len(corners), bool) if ignored is None else np.asarray(ignored, bool)
    colours = [
        IGNORED_COLOUR if r else PALETTE[c % len(PALETTE)] for c, r in zip(classes, regions, strict=True)
    ]
    thickest = max(1, round(max(height, width) / 640))
    for row in np.argsort(regions, kind="stable")[::-1]:  # The first box ends on top, as its caption does.
        x1, y1, x2, y2 = corners[row].tolist()
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colours[row], min(thickest, 1 + (x2 - x1) // 40))
        if regions[row]:
            cv2.line(canvas, (x1, y1), (x2, y2), colours[row], 1, cv2.LINE_AA)
            cv2.line(canvas, (x1, y2), (x2, y1), colours[row], 1, cv2.LINE_AA)
    if captions is not None:
        _add_captions(canvas, corners, captions, colours)
    return canvas


def _add_captions(
    canvas: NDArray[np.uint8], corners: NDArray, captions: Sequence[str], colours: Sequence[Sequence[int]]
) -> None:
    scale = max(0.35, max(canvas.shape) / 3200)
    stroke = max(1, round(scale))
    taken = np.zeros(canvas.shape[:2], bool)
    room = _CAPTIONED_SHARE * taken.size
    for (x1, y1, _, _), caption, colour in zip(corners.tolist(), captions, colours, strict=True):
        (width, height), descent = cv2.getTextSize(caption, _FONT, scale, stroke)
        left, top = max(0, min(x1, canvas.shape[1] - width - 2)), max(0, y1 - height - descent - 1)
        patch = np.s_[top : top + height + descent + 1, left : left + width + 2]
        if not caption or room <= 0 or taken[patch].any():
            continue
        taken[patch] = True
        room -= taken[patch].size
        canvas[patch] = colour
        cv2.putText(
            canvas, caption, (left + 1, top + height + 1), _FONT, scale, (0, 0, 0), stroke, cv2.LINE_AA
        )


def write_banner(canvas: NDArray[np.uint8], text: str) -> None:
    """Writes a line in the bottom left corner, white on black, unless the image is too small to spare it."""
    scale = max(0.45, max(canvas.shape) / 2000)
    stroke = max(1, round(1.5 * scale))
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, stroke)
    if text and 8 * height < len(canvas):
        canvas[-height - 2 * descent :, : width + 2 * descent] = 0
        origin = (descent, len(canvas) - descent)
        cv2.putText(canvas, text, origin, _FONT, scale, (255, 255, 255), stroke, cv2.LINE_AA)


def write_image(path: Path, image: NDArray[np.uint8]) -> None:
    """Saves a BGR image in the format of the path's suffix. Unlike ``cv2.imwrite``, any name works."""
    with replacing(path) as scratch:
        scratch.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())
