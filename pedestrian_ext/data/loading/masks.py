"""People's masks as small bitmaps over their boxes, so that a crowd's masks cost little memory."""

import json
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.loading.sharing import SharesArrays
from pedestrian_ext.errors import InputError

MASK_SIDE = 56  # twice that of Mask R-CNN's targets


class Masks(SharesArrays):
    """Draws the part of a row's mask that is left after augmentation. A row without one fills its box."""

    def __init__(self, annotations: Annotations, fitted: NDArray[np.int64]) -> None:
        assert annotations.mask_spans is not None
        self.text, self.spans = np.frombuffer(annotations.mask_text, np.uint8), annotations.mask_spans
        self.owners, self.names = annotations.owners, annotations.file_names
        self.sizes, self.scales = annotations.sizes, annotations.sizes / fitted

    def __call__(self, rows: NDArray) -> NDArray[np.uint8]:
        """Each row has an annotation's index and an xyxy window on its fitted image, mirrored if x1 > x2."""
        bitmaps = np.ones((len(rows), MASK_SIDE, MASK_SIDE), np.uint8)
        for bitmap, row, window in zip(bitmaps, rows[:, 0].astype(int), rows[:, 1:], strict=True):
            (start, stop), image = self.spans[row], self.owners[row]
            if stop > start:
                first, last = window.reshape(2, 2) * self.scales[image]
                try:
                    mask = json.loads(self.text[start:stop].tobytes())
                    bitmap[:] = _drawn(mask, first, MASK_SIDE / (last - first), self.sizes[image])
                except (ValueError, TypeError, KeyError) as error:
                    raise InputError(
                        f"A segmentation of {self.names[image]} is neither polygons nor RLE of the image's "
                        f"size ({error}). Correct or remove it."
                    ) from None
        return bitmaps


def _drawn(mask: Any, origin: NDArray, zoom: NDArray, size: NDArray) -> NDArray | int:
    if isinstance(mask, list):
        moved = (((np.reshape(points, (-1, 2)) - origin) * zoom).ravel() for points in mask)
        polygons = [points.tolist() for points in moved if len(points) >= 6]  # Fewer have no area.
        return coco.decode(coco.merge(coco.frPyObjects(polygons, MASK_SIDE, MASK_SIDE))) if polygons else 1
    height, width = mask["size"]
    if (width, height) != tuple(size):
        raise ValueError(f"it is {width}x{height}")
    whole = coco.decode(coco.frPyObjects(mask, height, width) if isinstance(mask["counts"], list) else mask)
    # OpenCV puts whole coordinates at the centres of pixels; boxes put them at the corners.
    matrix = np.column_stack([np.diag(zoom), (0.5 - origin) * zoom - 0.5])
    return cv2.warpAffine(
        np.ascontiguousarray(whole), matrix, (MASK_SIDE, MASK_SIDE), flags=cv2.INTER_NEAREST
    )
