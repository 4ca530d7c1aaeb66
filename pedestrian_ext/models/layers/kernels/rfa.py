"""RFAConv's nine features and their attention, and the gradients of both.

``planes`` is the padded input as (channels, batch, height, width), and ``wide`` the output as (channels, 9,
pixels). A channel depends on no other, so each has one thread. It is worked through in blocks of whole output
rows that stay in the first cache, where the nine *taps* of each pixel are copied side by side.
"""

from typing import Any

import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy.typing import NDArray

from pedestrian_ext.models.layers.kernels.common import compiled, exp, inlined, load, parallel, store, summing

BLOCK = 256  # pixels, about


@inlined
def _out_size(plane: NDArray, stride: int) -> tuple[int, int]:
    return (plane.shape[1] - 3) // stride + 1, (plane.shape[2] - 3) // stride + 1


@compiled
def _blocks(plane: NDArray, stride: int) -> tuple[int, int, tuple]:
    """The pixels in all and in a block, and room for four values at each of a block's taps."""
    height, width = _out_size(plane, stride)
    size = max(BLOCK // width, 1) * width
    room = np.empty((4, 9, size), f32)
    # Unpacking the array itself would hide from Numba that its rows are contiguous.
    return len(plane) * height * width, size, (room[0], room[1], room[2], room[3])


@compiled
def _gather(plane: NDArray, stride: int, start: int, size: int, taps: NDArray) -> None:
    """The index is unsigned, since Numba would test a signed one for being negative at every value."""
    height, width = _out_size(plane, stride)
    for at in range(0, size, width):
        n, y = divmod((start + at) // width, height)
        for tap in range(9):
            source, target = plane[n, y * stride + tap // 3, tap % 3 :], taps[tap, at:]
            for x in range(width):
                target[x] = source[np.uint64(stride * x)]


@compiled
def _scatter(plane: NDArray, stride: int, start: int, size: int, taps: NDArray) -> None:
    height, width = _out_size(plane, stride)
    for at in range(0, size, width):
        n, y = divmod((start + at) // width, height)
        for tap in range(9):
            target, source = plane[n, y * stride + tap // 3, tap % 3 :], taps[tap, at:]
            for x in range(width):
                target[np.uint64(stride * x)] += source[x]


@inlined
def _nine(rows: NDArray, at: int) -> tuple:
    r = rows
    return r[0, at], r[1, at], r[2, at], r[3, at], r[4, at], r[5, at], r[6, at], r[7, at], r[8, at]


@inlined
def _three(a: tuple, b: tuple, start: Any) -> Any:
    return start + a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def _mix(matrix: NDArray, bias: NDArray, rows: NDArray, size: int, out: NDArray) -> None:
    """out = matrix @ rows + bias"""
    for j in range(9):
        w, start, line = _nine(matrix.T, j), bias[j], out[j]
        for at in range(size):
            v = _nine(rows, at)
            line[at] = _three(w[6:], v[6:], _three(w[3:], v[3:], _three(w, v, start)))


@summing
def _add_products(left: NDArray, right: NDArray, size: int, sums: NDArray) -> None:
    """Adds left @ right.T to the first nine columns of ``sums``, and left's own sums to the tenth."""
    for j in range(9):
        line = left[j]
        a = b = c = d = e = f = g = h = i = own = f32(0)
        for at in range(size):
            x, v = line[at], _nine(right, at)
            a, b, c, d, e = a + x * v[0], b + x * v[1], c + x * v[2], d + x * v[3], e + x * v[4]
            f, g, h, i, own = f + x * v[5], g + x * v[6], h + x * v[7], i + x * v[8], own + x
        for k, total in enumerate((a, b, c, d, e, f, g, h, i, own)):
            sums[j, k] += total


@compiled
def _moments(plane: NDArray, stride: int, sums: NDArray) -> None:
    pixels, step, (taps, _, _, _) = _blocks(plane, stride)
    for start in range(0, pixels, step):
        size = min(step, pixels - start)
        _gather(plane, stride, start, size, taps)
        _add_products(taps, taps, size, sums)


@parallel
def moments(planes: NDArray, sums: NDArray, stride: int) -> None:
    """Adds up the taps' products and the taps, into (channels, 9, 10)."""
    for c in prange(len(planes)):
        _moments(planes[c], stride, sums[c])


@compiled
def _moments_gradient(plane: NDArray, stride: int, matrix: NDArray, bias: NDArray, d_plane: NDArray) -> None:
    pixels, step, (taps, d_taps, _, _) = _blocks(plane, stride)
    for start in range(0, pixels, step):
        size = min(step, pixels - start)
        _gather(plane, stride, start, size, taps)
        _mix(matrix, bias, taps, size, d_taps)
        _scatter(d_plane, stride, start, size, d_taps)


@parallel
def moments_gradient(planes: NDArray, matrix: NDArray, bias: NDArray, d_planes: NDArray, stride: int) -> None:
    """Adds ``matrix @ taps + bias`` to each pixel's taps in ``d_planes``."""
    for c in prange(len(planes)):
        _moments_gradient(planes[c], stride, matrix[c], bias[c], d_planes[c])


@compiled
def _softmax(
    taps: NDArray, logits: NDArray, size: int, pooled: NDArray, total: NDArray, out: NDArray
) -> None:
    """Writes the taps' means into ``pooled``, and the softmax of ``logits`` times those into ``out``."""
    least, most = logits.min(), logits.max()
    for at in range(size):
        v = _nine(taps, at)
        pooled[at] = (v[0] + v[1] + v[2] + v[3] + v[4] + v[5] + v[6] + v[7] + v[8]) * f32(1 / 9)
    total[:] = 0
    for j in range(9):
        line, down, up = out[j], logits[j] - most, logits[j] - least
        for at in range(size):
            line[at] = exp(pooled[at] * (down if pooled[at] > 0 else up))  # less the largest of the nine
            total[at] += line[at]
    for at in range(size):
        total[at] = f32(1) / total[at]
    for j in range(9):
        line = out[j]
        for at in range(size):
            line[at] *= total[at]


@compiled
def _attend(
    plane: NDArray, stride: int, kernel: NDArray, bias: NDArray, logits: NDArray, wide: NDArray
) -> None:
    pixels, step, (taps, features, attention, spare) = _blocks(plane, stride)
    for start in range(0, pixels, step):
        size = min(step, pixels - start)
        _gather(plane, stride, start, size, taps)
        _mix(kernel, bias, taps, size, features)
        _softmax(taps, logits, size, spare[0], spare[1], attention)
        for j in range(9):
            out, feature, weight = wide[j, start:], features[j], attention[j]
            for at in range(size):
                store(out, at, max(feature[at], f32(0)) * weight[at])


@parallel
def attend(
    planes: NDArray, kernel: NDArray, bias: NDArray, logits: NDArray, wide: NDArray, stride: int
) -> None:
    """wide = relu(kernel @ taps + bias) * softmax(logits * mean(taps))"""
    for c in prange(len(planes)):
        _attend(planes[c], stride, kernel[c], bias[c], logits[c], wide[c])


@summing
def _attend_gradient(
    plane: NDArray,
    stride: int,
    kernel: NDArray,
    bias: NDArray,
    logits: NDArray,
    d_wide: NDArray,
    d_plane: NDArray,
    sums: NDArray,
) -> None:
    """With g the gradient from above, f the features before ReLU and a the attention, for each pixel:

    d_f = g * a * (f > 0), and d_logit = d_f * f - a * sum(d_f * f) over the nine.
    """
    pixels, step, (taps, features, attention, spare) = _blocks(plane, stride)
    pooled, total, d_pooled = spare[0], spare[1], spare[2]
    d_features, back, no_bias = np.empty_like(taps), kernel.T.copy(), np.zeros_like(bias)
    for start in range(0, pixels, step):
        size = min(step, pixels - start)
        _gather(plane, stride, start, size, taps)
        _mix(kernel, bias, taps, size, features)
        _softmax(taps, logits, size, pooled, spare[3], attention)
        total[:] = d_pooled[:] = 0
        for j in range(9):
            above, feature, weight, d_feature = d_wide[j, start:], features[j], attention[j], d_features[j]
            for at in range(size):
                d_feature[at] = load(above, at) * weight[at] * f32(feature[at] > 0)
            for at in range(size):
                total[at] += d_feature[at] * feature[at]
        for j in range(9):
            feature, weight, d_feature = features[j], attention[j], d_features[j]
            share, d_own = logits[j] * f32(1 / 9), f32(0)
            for at in range(size):
                d_logit = d_feature[at] * feature[at] - weight[at] * total[at]
                d_pooled[at] += d_logit * share
                d_own += d_logit * pooled[at]
            sums[j, 10] += d_own
        _add_products(d_features, taps, size, sums)
        d_taps = taps  # They are no longer needed.
        _mix(back, no_bias, d_features, size, d_taps)
        for tap in range(9):
            line = d_taps[tap]
            for at in range(size):
                line[at] += d_pooled[at]
        _scatter(d_plane, stride, start, size, d_taps)


@parallel
def attend_gradient(
    planes: NDArray,
    kernel: NDArray,
    bias: NDArray,
    logits: NDArray,
    d_wide: NDArray,
    d_planes: NDArray,
    sums: NDArray,
    stride: int,
) -> None:
    """Adds to ``d_planes``. ``sums`` is (channels, 9, 11), for the kernel, the bias and the logits."""
    for c in prange(len(planes)):
        _attend_gradient(planes[c], stride, kernel[c], bias[c], logits[c], d_wide[c], d_planes[c], sums[c])
