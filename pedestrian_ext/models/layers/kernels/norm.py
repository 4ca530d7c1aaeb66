"""BatchNorm with an activation.

A map is a flat array with the channels innermost, of float32 or of bfloat16 bits as uint16. It is cut into
chunks, and those into lines that hold a whole number of pixels. Each per-channel value is repeated to the
length of a line, so that the innermost loops are long and plain even for 8 channels. Every chunk has its own
sums, so the result does not depend on the number of threads.
"""

import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy.typing import NDArray

from pedestrian_ext.models.layers.kernels.common import compiled, exp, inlined, load, parallel, store

LINE, LINES = 256, 64  # the least values in a line, and the lines in a chunk


@inlined
def _sigmoid(z: f32) -> f32:
    return f32(1) / (f32(1) + exp(-z))


@inlined
def _activated(z: f32, slope: f32) -> f32:
    """A negative slope stands for SiLU."""
    if slope < 0:
        return z * _sigmoid(z)
    return z if z > 0 else z * slope


@inlined
def _steepness(z: f32, slope: f32) -> f32:
    if slope < 0:
        s = _sigmoid(z)
        return s + z * s * (f32(1) - s)
    return f32(1) if z > 0 else slope


@compiled
def _repeated(values: NDArray) -> NDArray:
    line = np.empty(-(-LINE // len(values)) * len(values), f32)
    for at in range(len(line)):
        line[at] = values[at % len(values)]
    return line


@compiled
def _by_channel(sums: NDArray, channels: int) -> NDArray:
    """(chunks, 2, line) -> (2, channels), added up in float64."""
    lines, totals = np.zeros(sums.shape[1:]), np.zeros((2, channels))
    for chunk in range(len(sums)):
        for kind in range(2):
            for at in range(sums.shape[2]):
                lines[kind, at] += sums[chunk, kind, at]
    for kind in range(2):
        for at in range(sums.shape[2]):
            totals[kind, at % channels] += lines[kind, at]
    return totals


@inlined
def _chunks(x: NDArray, width: int) -> int:
    return -(-len(x) // (LINES * width))


@inlined
def _lines(x: NDArray, width: int, chunk: int) -> range:
    return range(chunk * LINES * width, min((chunk + 1) * LINES * width, len(x)), width)


@parallel
def _moments(x: NDArray, centre: NDArray, sums: NDArray) -> None:
    for chunk in prange(len(sums)):
        first, second = sums[chunk, 0], sums[chunk, 1]
        for start in _lines(x, len(centre), np.int64(chunk)):
            line = x[start : start + len(centre)]
            for at in range(len(line)):
                offset = load(line, at) - centre[at]
                first[at] += offset
                second[at] += offset * offset


@parallel
def _apply(x: NDArray, scale: NDArray, shift: NDArray, slope: f32, y: NDArray) -> None:
    for chunk in prange(_chunks(x, len(scale))):
        for start in _lines(x, len(scale), np.int64(chunk)):
            line, out = x[start : start + len(scale)], y[start : start + len(scale)]
            for at in range(len(line)):
                store(out, at, _activated(load(line, at) * scale[at] + shift[at], slope))


@parallel
def _gradient_sums(
    x: NDArray, dy: NDArray, mean: NDArray, scale: NDArray, shift: NDArray, slope: f32, sums: NDArray
) -> None:
    for chunk in prange(len(sums)):
        first, second = sums[chunk, 0], sums[chunk, 1]
        for start in _lines(x, len(scale), np.int64(chunk)):
            line, above = x[start : start + len(scale)], dy[start : start + len(scale)]
            for at in range(len(line)):
                value = load(line, at)
                dz = load(above, at) * _steepness(value * scale[at] + shift[at], slope)
                first[at] += dz
                second[at] += dz * (value - mean[at])


@parallel
def _input_gradient(
    x: NDArray,
    dy: NDArray,
    scale: NDArray,
    shift: NDArray,
    slope: f32,
    pull: NDArray,
    lift: NDArray,
    dx: NDArray,
) -> None:
    for chunk in prange(_chunks(x, len(scale))):
        for start in _lines(x, len(scale), np.int64(chunk)):
            end = start + len(scale)
            line, above, out = x[start:end], dy[start:end], dx[start:end]
            for at in range(len(line)):
                value = load(line, at)
                dz = load(above, at) * _steepness(value * scale[at] + shift[at], slope)
                store(out, at, dz * scale[at] + (value * pull[at] + lift[at]))


@compiled
def forward(
    x: NDArray, weight: NDArray, bias: NDArray, eps: float, slope: float, y: NDArray
) -> tuple[NDArray, NDArray]:
    """Writes y, and returns each channel's mean and variance."""
    channels = len(weight)
    pixels, centre = len(x) // channels, np.empty(channels, f32)
    # Sums of squares around zero would lose the variance of a channel whose mean is large.
    for channel in range(channels):
        centre[channel] = load(x, pixels // 2 * channels + channel)
    centres = _repeated(centre)
    sums = np.zeros((_chunks(x, len(centres)), 2, len(centres)), f32)
    _moments(x, centres, sums)
    totals = _by_channel(sums, channels)
    mean, variance, scale, shift = np.empty((4, channels))
    for c in range(channels):
        offset = totals[0, c] / pixels
        mean[c], variance[c] = centre[c] + offset, max(totals[1, c] / pixels - offset * offset, 0)
        scale[c] = weight[c] / np.sqrt(variance[c] + eps)
        shift[c] = bias[c] - mean[c] * scale[c]
    _apply(x, _repeated(scale), _repeated(shift), f32(slope), y)
    return mean, variance


@compiled
def backward(
    x: NDArray,
    dy: NDArray,
    weight: NDArray,
    bias: NDArray,
    mean: NDArray,
    variance: NDArray,
    eps: float,
    slope: float,
    dx: NDArray,
) -> NDArray:
    """Writes dx, and returns the gradients of the weight and the bias as two rows."""
    channels = len(weight)
    pixels = len(x) // channels
    scale, shift, pull, lift = np.empty((4, channels))
    for c in range(channels):
        scale[c] = weight[c] / np.sqrt(variance[c] + eps)
        shift[c] = bias[c] - mean[c] * scale[c]
    scales, shifts = _repeated(scale), _repeated(shift)
    sums = np.zeros((_chunks(x, len(scales)), 2, len(scales)), f32)
    _gradient_sums(x, dy, _repeated(mean), scales, shifts, f32(slope), sums)
    totals, gradients = _by_channel(sums, channels), np.empty((2, channels), f32)
    for c in range(channels):
        gradients[0, c], gradients[1, c] = totals[1, c] / np.sqrt(variance[c] + eps), totals[0, c]
        pull[c] = -scale[c] * totals[1, c] / (pixels * (variance[c] + eps))
        lift[c] = -scale[c] * totals[0, c] / pixels - pull[c] * mean[c]
    _input_gradient(x, dy, scales, shifts, f32(slope), _repeated(pull), _repeated(lift), dx)
    return gradients
