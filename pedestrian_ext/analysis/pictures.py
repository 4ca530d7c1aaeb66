"""Images for the page. Boxes are laid over them as vectors, so that two runs can share one JPEG."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.images import read_image
from pedestrian_ext.evaluation.boxes import Floats
from pedestrian_ext.pages.templates import data_uri

Pixels = NDArray[np.uint8]
QUALITY = 78
CROP_SHAPE = np.array([3, 4])
CONTEXT = 1.7  # a crop's size, in sizes of its box


@dataclass(frozen=True)
class Layer:
    style: str  # a class of the stylesheet
    title: str
    path: str  # SVG


@dataclass(frozen=True, eq=False)
class Picture:
    """A window on an image, as xyxy in its original pixels."""

    uri: str
    window: Floats

    @classmethod
    def of(cls, pixels: Pixels, size: NDArray) -> Picture:
        """Pixels, at any scale, of a whole image whose original width and height are ``size``."""
        return cls(_jpeg(pixels), np.array([0, 0, *size], float))

    @property
    def size(self) -> tuple[int, int]:
        """In the page's units, which are thousandths of the longer side."""
        width, height = self._placed(self.window[None])[0, 2:].tolist()
        return max(width, 1), max(height, 1)

    def layer(self, style: str, title: str, boxes: Floats) -> Layer:
        placed = self._placed(boxes)
        inside = (placed[:, 2:] >= 0).all(axis=1) & (placed[:, :2] <= self.size).all(axis=1)
        return Layer(
            style, title, "".join(f"M{a} {b}H{c}V{d}H{a}z" for a, b, c, d in placed[inside].tolist())
        )

    def _placed(self, boxes: Floats) -> NDArray[np.int64]:
        near, far = self.window[:2], self.window[2:]
        return ((boxes - np.tile(near, 2)) * 1000 / (far - near).max()).round().astype(np.int64)


def whole(annotations: Annotations, image: int, side: int) -> Picture:
    return Picture.of(_shrunk(read_image(annotations.path(image), side), side), annotations.sizes[image])


def around(annotations: Annotations, image: int, box: Floats, side: int) -> Picture:
    """A box with its surroundings, in the same shape for every box unless the image is too small."""
    size = annotations.sizes[image]
    unit = min(max((CONTEXT * (box[2:] - box[:2]) / CROP_SHAPE).max(), 16), (size / CROP_SHAPE).max())
    extent = np.minimum(unit * CROP_SHAPE, size).round().astype(int)
    near = ((box[:2] + box[2:] - extent) / 2).round().clip(0, size - extent).astype(int)
    (left, top), (right, bottom) = near, near + extent
    pixels = read_image(annotations.path(image))[top:bottom, left:right]
    return Picture(_jpeg(_shrunk(pixels, side)), np.array([left, top, right, bottom], float))


def heat_over(pixels: Pixels, heat: Floats) -> Pixels:
    """A map of the image's own size, from its 1st to its 99th percentile, over the image in grey."""
    low, high = np.percentile(heat, [1, 99])
    levels = (255 * ((heat - low) / max(high - low, 1e-12)).clip(0, 1)).astype(np.uint8)
    grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    colours = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)
    return np.asarray(cv2.addWeighted(colours, 0.65, grey, 0.35, 0), np.uint8)


def _shrunk(pixels: Pixels, side: int) -> Pixels:
    height, width = pixels.shape[:2]
    if (scale := side / max(height, width)) >= 1:
        return pixels
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def _jpeg(pixels: Pixels) -> str:
    options = [cv2.IMWRITE_JPEG_QUALITY, QUALITY, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    return data_uri(cv2.imencode(".jpg", pixels, options)[1].tobytes(), "image/jpeg")
