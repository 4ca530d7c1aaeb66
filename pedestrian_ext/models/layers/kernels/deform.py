"""The gradients of a deformable 3x3 convolution's bilinear reads.

Maps have their channels last. ``samples`` is (batch, rows, columns, 9 * channels), for the output rows from
``top`` on.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy.typing import NDArray

from pedestrian_ext.models.layers.kernels.common import inlined, load, parallel, store, summing


@inlined
def _between(start: int, shift: Any, side: int) -> tuple:
    """Along one axis: the two pixels around a point, their weights, and how those change with the point.

    A pixel outside the map has weight 0, and an index that is safe to read.
    """
    if not -1 - start <= shift < side - start:  # A NaN is outside too.
        shift = f32(-2 - start)  # a point at which both pixels are outside
    whole = np.floor(shift)
    first, part = start + int(whole), shift - whole
    low, high = f32(first >= 0), f32(0 <= first + 1 < side)
    return (
        (max(first, 0), min(max(first + 1, 0), side - 1)),
        (low * (f32(1) - part), high * part),
        (-low, high),
    )


@inlined
def _point(image: NDArray, offset: NDArray, y: int, x: int, tap: int) -> tuple:
    return (
        _between(y + tap // 3 - 1, offset[2 * tap], image.shape[0]),
        _between(x + tap % 3 - 1, offset[2 * tap + 1], image.shape[1]),
    )


@inlined
def _corners(image: NDArray, ys: tuple, xs: tuple) -> tuple:
    return image[ys[0], xs[0]], image[ys[0], xs[1]], image[ys[1], xs[0]], image[ys[1], xs[1]]


@inlined
def _weights(down: tuple, across: tuple, mask: Any) -> tuple:
    upper, lower = down[0] * mask, down[1] * mask
    return upper * across[0], upper * across[1], lower * across[0], lower * across[1]


@inlined
def _dot(a: tuple, b: tuple) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@inlined
def _values(corners: tuple, at: int) -> tuple:
    return load(corners[0], at), load(corners[1], at), load(corners[2], at), load(corners[3], at)


@summing
def _spread_row(
    image: NDArray, offset: NDArray, mask: NDArray, y: int, stride: int, samples: NDArray, grads: tuple
) -> None:
    channels, one = image.shape[2], f32(1)
    d_image, d_offset, d_mask = grads
    for column in range(len(mask)):
        for tap in range(9):
            (ys, down, d_down), (xs, across, d_across) = _point(
                image, offset[column], y, column * stride, tap
            )
            strength, line = mask[column, tap], samples[column, tap * channels :]
            corners, weights = _corners(image, ys, xs), _weights(down, across, strength)
            for corner in range(4):
                target, weight = d_image[ys[corner // 2], xs[corner % 2]], weights[corner]
                for at in range(channels):
                    target[at] += weight * load(line, at)
            a = b = c = d = f32(0)
            for at in range(channels):
                above, values = load(line, at), _values(corners, at)
                a, b, c, d = (
                    a + above * values[0],
                    b + above * values[1],
                    c + above * values[2],
                    d + above * values[3],
                )
                store(line, at, _dot(weights, values))
            d_offset[column, 2 * tap] = _dot((a, b, c, d), _weights(d_down, across, strength))
            d_offset[column, 2 * tap + 1] = _dot((a, b, c, d), _weights(down, d_across, strength))
            d_mask[column, tap] = _dot((a, b, c, d), _weights(down, across, one))


@parallel
def spread(
    x: NDArray,
    offset: NDArray,
    mask: NDArray,
    samples: NDArray,
    dx: NDArray,
    d_offset: NDArray,
    d_mask: NDArray,
    stride: int,
    top: int,
) -> None:
    """Takes the samples' gradient in ``samples``, passes it on, and leaves the samples in its place."""
    for n in prange(len(x)):  # Any row may add to any pixel, so an image has one thread.
        for row in range(top, top + samples.shape[1]):
            grads = dx[n], d_offset[n, row], d_mask[n, row]
            _spread_row(
                x[n], offset[n, row], mask[n, row], row * stride, stride, samples[n, row - top], grads
            )
