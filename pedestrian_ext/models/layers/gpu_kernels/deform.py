"""A deformable 3x3 convolution's bilinear reads, and their gradients.

Maps have their channels last. A *read* is one tap of one output pixel, and a row of ``samples``.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

TILE = 1024


@triton.jit
def _between(start: tensor, shift: tensor, side: tensor) -> tuple:
    """Along one axis: the pixel before a point, and the share of the one after. A NaN lies outside."""
    shift = tl.where((shift >= -1 - start) & (shift < side - start), shift, -2.0 - start)
    whole = tl.floor(shift)
    return start + whole.to(tl.int32), shift - whole


@triton.jit(do_not_specialize=["reads", "height", "width", "stride"])
def _read(
    x: tensor,
    offset: tensor,
    mask: tensor,
    samples: tensor,
    dx: tensor,
    d_offset: tensor,
    d_mask: tensor,
    reads: tensor,
    height: tensor,
    width: tensor,
    stride: tensor,
    CHANNELS: constexpr,
    PADDED: constexpr,
    READS: constexpr,
) -> None:
    """Fills ``samples``. Given ``dx``, it first passes on the gradient that it finds there."""
    read, channel = tl.program_id(0) * READS + tl.arange(0, READS)[:, None], tl.arange(0, PADDED)[None, :]
    real = read < reads
    wanted = real & (channel < CHANNELS)
    rows, columns = tl.cdiv(height, stride), tl.cdiv(width, stride)
    tap, pixel = read % 9, read // 9
    image, row, column = pixel // (rows * columns), pixel // columns % rows, pixel % columns
    top, lower = _between(row * stride + tap // 3 - 1, tl.load(offset + 2 * read, real, 0), height)
    left, right = _between(column * stride + tap % 3 - 1, tl.load(offset + 2 * read + 1, real, 0), width)
    strength = tl.load(mask + read, real, 0)
    samples += read.to(tl.int64) * CHANNELS + channel
    if dx is not None:
        above = tl.load(samples, wanted, 0).to(tl.float32)
    total = tl.zeros((READS, PADDED), tl.float32)
    by_y, by_x = total, total
    for corner in tl.static_range(4):
        y, x_ = top + corner // 2, left + corner % 2
        down, across = lower if corner // 2 else 1 - lower, right if corner % 2 else 1 - right
        inside = wanted & (y >= 0) & (y < height) & (x_ >= 0) & (x_ < width)
        at = ((image * height + y) * width + x_).to(tl.int64) * CHANNELS + channel
        value = tl.load(x + at, inside, 0).to(tl.float32)
        total += value * (down * across)
        if dx is not None:
            by_y += value * (across if corner // 2 else -across)
            by_x += value * (down if corner % 2 else -down)
            tl.atomic_add(dx + at, above * (down * across * strength), inside, sem="relaxed")
    if dx is not None:
        tl.store(d_offset + 2 * read, tl.sum(above * by_y, 1)[:, None] * strength, real)
        tl.store(d_offset + 2 * read + 1, tl.sum(above * by_x, 1)[:, None] * strength, real)
        tl.store(d_mask + read, tl.sum(above * total, 1)[:, None], real)
        tl.debug_barrier()  # All threads read the gradient before any overwrites it.
    tl.store(samples, total * strength, wanted)


def read(x: Tensor, offset: Tensor, mask: Tensor, samples: Tensor, stride: int, *grads: Tensor) -> None:
    """Fills ``samples``. With the ``grads`` of the first three, it passes on the gradient found there."""
    _, height, width, channels = x.shape
    padded = triton.next_power_of_2(channels)
    at_once = max(TILE // padded, 1)
    with torch.cuda.device_of(x):
        _read[(triton.cdiv(mask.numel(), at_once),)](
            *(x, offset, mask, samples, *(grads or [None] * 3)),
            *(mask.numel(), height, width, stride, channels, padded, at_once),
        )
