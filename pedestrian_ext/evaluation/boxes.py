"""Box geometry for scoring. Boxes are (N, 4) xyxy arrays unless a name says otherwise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Regions:
    """Annotated boxes from all over a split, each with its image."""

    images: Indices
    boxes: Floats

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Indices | Flags) -> Regions:
        return Regions(self.images[rows], self.boxes[rows])


def to_xywh(boxes: Floats) -> Floats:
    """COCO's form, with the sizes as a file would have spelt them.

    A height of 40 at y = 12.3 comes back from its corners as 39.99999999999999, on the wrong side of a
    limit of 40. So the rounded size is preferred wherever it leads to the same corner.
    """
    near, far = boxes[:, :2], boxes[:, 2:]
    sizes = far - near
    rounded = sizes.round(9)
    return np.hstack([near, np.where(near + rounded == far, rounded, sizes)])


def from_xywh(xywh: Floats) -> Floats:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def clip(boxes: Floats, images: Indices, sizes: NDArray, *, inset: int = 0) -> Floats:
    """Clips each box to its image, keeping the top left corner ``inset`` pixels from the far edges."""
    limits = np.hstack([sizes - inset, sizes]).astype(boxes.dtype).take(images, axis=0)
    return np.maximum(np.minimum(boxes, limits, out=limits), 0, out=limits)


def area(boxes: Floats, pad: int = 0) -> Floats:
    return (boxes[:, 2] - boxes[:, 0] + pad) * (boxes[:, 3] - boxes[:, 1] + pad)


def intersection(first: Floats, second: Floats, pad: int = 0) -> Floats:
    """The area that each row of ``first`` shares with the same row of ``second``."""
    width = np.minimum(first[:, 2], second[:, 2]) - np.maximum(first[:, 0], second[:, 0]) + pad
    height = np.minimum(first[:, 3], second[:, 3]) - np.maximum(first[:, 1], second[:, 1]) + pad
    return np.maximum(width, 0) * np.maximum(height, 0)
