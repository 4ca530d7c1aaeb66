"""Files, arrays and Pillow images as a network's input."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pedestrian_ext.data.fitting import fitted_sizes, input_sizes, letterbox, read_fitted, resized
from pedestrian_ext.data.images import from_pillow, image_size, read_image, readable
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.network import Prepared

Source = str | os.PathLike | np.ndarray | Image.Image


def pixels_of(image: Source) -> NDArray[np.uint8]:
    """The whole upright image as H x W x 3 BGR."""
    if isinstance(image, str | os.PathLike):
        return read_image(_existing(image))
    if isinstance(image, Image.Image):
        with readable(getattr(image, "filename", None) or "A Pillow image"):
            return from_pillow(image)
    if not isinstance(image, np.ndarray):
        raise InputError(f"An image is a path, a NumPy array or a Pillow image, not {type(image).__name__}.")
    pixels = image[..., None] if image.ndim == 2 else image
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise InputError(
            f"An image array is (height, width), or that with 1, 3 or 4 channels last, not {image.shape}."
        )
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(f"An image array is uint8 or uint16, not {image.dtype}. Convert it to 0 to 255.")
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]


def snapshot(image: Source) -> Source | InputError:
    """For reading ahead. A loop may refill its array, close its file or seek the next frame meanwhile."""
    try:
        if isinstance(image, Image.Image):
            return pixels_of(image)
    except InputError as error:
        return error
    return image.copy() if isinstance(image, np.ndarray) else image


def prepare(image: Source, img_size: int, fixed: list[int] | None) -> Prepared:
    """Scales the longer side to ``img_size`` and pads as little as possible, or fits a ``fixed`` input."""
    source = _existing(image) if isinstance(image, str | os.PathLike) else pixels_of(image)
    size = image_size(source) if isinstance(source, Path) else (source.shape[1], source.shape[0])
    if fixed:
        img_size = max(min(fixed[0] * max(size) // size[0], fixed[1] * max(size) // size[1]), 1)
    fitted = fitted_sizes(np.array([size]), img_size)[0]
    w, h = fitted.tolist()
    scaled = read_fitted(source, w, h) if isinstance(source, Path) else resized(source, w, h)
    width, height = fixed or input_sizes(fitted).tolist()
    pixels = np.empty((height, width, 3), np.uint8)
    return Prepared(pixels, letterbox(scaled, pixels, size))


def _existing(name: str | os.PathLike) -> Path:
    path = Path(name)
    if not os.path.isfile(path):  # Path's own test raises an error where a folder may not be searched.
        raise InputError(f"{path} is not a file." if os.path.exists(path) else f"{path} does not exist.")
    return path
