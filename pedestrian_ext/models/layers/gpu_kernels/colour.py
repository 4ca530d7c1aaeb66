"""``augment.recolour`` for a whole batch."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

PIXELS = constexpr(1024)


@triton.jit
def _ratio(part: tensor, whole: tensor, full: constexpr) -> tensor:
    """``full * part / whole``, rounded as OpenCV does it: through an inverse of 12 fractional bits."""
    whole = tl.maximum(whole, 1)
    return (part * ((full * 4096 + whole // 2) // whole) + 2048) >> 12


@triton.jit
def _recolour(images: tensor, curves: tensor, count: tensor) -> None:
    pixel, image = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.program_id(1).to(tl.int64)
    real, at = pixel < count, images + 3 * (image * count + pixel)
    blue, green = tl.load(at, real, 0).to(tl.int32), tl.load(at + 1, real, 0).to(tl.int32)
    red = tl.load(at + 2, real, 0).to(tl.int32)
    value = tl.maximum(tl.maximum(blue, green), red)
    chroma = value - tl.minimum(tl.minimum(blue, green), red)
    turn = tl.where(value == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = (_ratio(tl.where(value == red, green - blue, turn), chroma, 30) + 180) % 180

    curves += image * 768
    hue = tl.load(curves + 3 * hue).to(tl.int32)
    saturation = tl.load(curves + 3 * _ratio(chroma, value, 255) + 1).to(tl.float32) / 255
    brightness = tl.load(curves + 3 * value + 2).to(tl.float32)
    for channel in tl.static_range(3):
        phase = (hue + 30 + 60 * channel) % 180
        faded = tl.minimum(tl.maximum(tl.minimum(phase, 120 - phase), 0), 30) / 30
        tl.store(at + channel, (brightness * (1 - saturation * faded) + 0.5).to(tl.uint8), real)


def recolour(images: Tensor, curves: Tensor) -> None:
    """Changes uint8 BGR images, with their channels last, in place. ``curves`` is (batch, 256, 3)."""
    pixels = images.permute(0, 2, 3, 1).view(len(images), -1)  # This raises for any other layout.
    count = pixels.shape[1] // 3
    with torch.cuda.device_of(images):
        _recolour[(triton.cdiv(count, PIXELS.value), len(images))](pixels, curves.contiguous(), count)
