"""How an image becomes a network's input. Scoring and prediction share it, so they give the same boxes."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.images import read_image
from pedestrian_ext.data.loading.augment import GREY

STRIDE = 32  # Input sides are multiples of the coarsest level's stride.


def fitted_sizes(sizes: NDArray[np.int64], long_side: int) -> NDArray[np.int64]:
    """(N, 2) sizes scaled so that the longer side is ``long_side``."""
    return np.maximum(np.rint(sizes * long_side / sizes.max(axis=1, keepdims=True)), 1).astype(np.int64)


def input_sizes(fitted: NDArray[np.int64]) -> NDArray[np.int64]:
    """The smallest inputs that hold images of these sizes."""
    return -(-fitted // STRIDE) * STRIDE


def resized(image: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    method = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.uint8)


def read_fitted(path: Path, width: int, height: int) -> NDArray[np.uint8]:
    return resized(read_image(path, at_least=max(width, height)), width, height)


def letterbox(image: NDArray[np.uint8], out: NDArray[np.uint8], original: tuple[int, int]) -> dict[str, Any]:
    """Centres a fitted image on grey in ``out``. Returns mmdet's description of the way back to the
    ``original`` width and height."""
    (h, w), (height, width) = image.shape[:2], out.shape[:2]
    top, left = (height - h) // 2, (width - w) // 2
    out[:] = GREY
    out[top : top + h, left : left + w] = image
    return {
        "ori_shape": original[::-1],
        "scale_factor": (w / original[0], h / original[1]),
        "pad_param": (top, height - h - top, left, width - w - left),
    }
