"""Simulated fog and low light on uint8 images, H x W x channels. Both act on linear light, as in nature."""

from statistics import NormalDist

import cv2
import numpy as np
from numpy.typing import NDArray

NEAREST, FARTHEST = 8.0, 40.0  # metres: the guessed depth of the bottom and of the top row
AIRLIGHT = 0.6  # the fog's own brightness in linear light, which is 203 of 255
CONTRAST_AT_LIMIT = 0.05  # what is left at the meteorological optical range, by its definition
WHITE, READ_NOISE = 4000.0, 3.0  # electrons in one pixel of a small sensor
_STEPS = 65535

_CODES = np.arange(256) / 255
_LINEAR = np.where(_CODES <= 0.04045, _CODES / 12.92, ((_CODES + 0.055) / 1.055) ** 2.4)  # sRGB's curve
# The nearest code for each of 65,536 steps of light. The darkest codes are 20 steps apart.
_ENCODED = np.interp(np.arange(_STEPS + 1) / _STEPS, _LINEAR, np.arange(256)).round().astype(np.uint8)
_NORMAL = np.array([NormalDist().inv_cdf((n + 0.5) / 256) for n in range(256)])


def add_fog(image: NDArray[np.uint8], visibility: float, airlight: float = AIRLIGHT) -> NDArray[np.uint8]:
    """The image in fog through which one can see ``visibility`` metres, by Koschmieder's law.

    A share t of each pixel's light arrives, and the fog adds (1 - t) of its own. Depth is guessed from the
    row alone, as for flat ground, whose inverse depth falls evenly up the image.
    """
    depth = 1 / np.linspace(1 / FARTHEST, 1 / NEAREST, len(image))
    arriving = (CONTRAST_AT_LIMIT ** (depth / visibility))[:, None]
    tables = _encode(_LINEAR * arriving + airlight * (1 - arriving))
    foggy = np.empty(image.shape, np.uint8)
    for row, table, out in zip(image.reshape(len(image), 1, -1), tables, foggy, strict=True):
        cv2.LUT(row, table, out.reshape(1, -1))
    return foggy


def darken(image: NDArray[np.uint8], stops: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """The image with its light halved ``stops`` times, and the shot and read noise of so few photons.

    The camera does not make up for the loss. Noise is drawn for each pixel, so resize the image first.
    """
    electrons = _LINEAR * WHITE * 2.0**-stops
    # With 256 equally likely amounts of noise, one random byte and one look-up settle a value.
    table = _encode((electrons + _NORMAL[:, None] * np.sqrt(electrons + READ_NOISE**2)) / WHITE)
    keys = np.frombuffer(rng.bytes(image.size), np.uint8).reshape(image.shape).astype(np.uint16)
    keys <<= 8
    keys |= image
    return table.take(keys)


def _encode(light: NDArray) -> NDArray[np.uint8]:
    return _ENCODED.take((light * _STEPS + 0.5).clip(0, _STEPS).astype(np.uint16))
