"""BatchNorm with an activation.

A map is a matrix with a row for each pixel. A program takes ``WIDTH`` of its channels, and every so many of
its tiles of rows. Each program has its own sums, so a result repeats to the last bit.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

TILE, PROGRAMS = constexpr(2048), constexpr(1024)
# Triton would otherwise compile again for each of these numbers that is 1 or a multiple of 16.
kernel = triton.jit(do_not_specialize=["rows", "parts", "octets"])


@triton.jit
def _columns(WIDTH: constexpr) -> tensor:
    return tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def _rows(tile: tensor, WIDTH: constexpr) -> tensor:
    return tl.cast(tile, tl.int64) * (TILE // WIDTH) + tl.arange(0, TILE // WIDTH)[:, None]


@triton.jit
def _keep(sums: tensor, first: tensor, second: tensor, WIDTH: constexpr) -> None:
    """``sums`` is (2, channels, parts)."""
    parts = tl.num_programs(1)
    sums += _columns(WIDTH) * parts + tl.program_id(1)
    tl.store(sums, tl.sum(first, 0)[None, :])
    tl.store(sums + tl.num_programs(0) * WIDTH * parts, tl.sum(second, 0)[None, :])


@triton.jit
def _pair(values: tensor, WIDTH: constexpr) -> tuple:
    """This program's part of a (2, channels) array."""
    values += _columns(WIDTH)
    return tl.load(values), tl.load(values + tl.num_programs(0) * WIDTH)


@triton.jit
def _steepness(z: tensor, slope: tensor) -> tensor:
    if slope < 0:
        s = tl.sigmoid(z)
        steepness = s + z * s * (1 - s)
    else:
        steepness = tl.where(z > 0, 1.0, slope)
    return steepness


@kernel
def _moments(x: tensor, sums: tensor, rows: tensor, WIDTH: constexpr) -> None:
    """Around the middle pixel's values. Squares around zero would lose the variance under a large mean."""
    column, channels = _columns(WIDTH), tl.num_programs(0) * WIDTH
    centre = tl.load(x + tl.cast(rows // 2, tl.int64) * channels + column).to(tl.float32)
    first, second = tl.zeros((TILE // WIDTH, WIDTH), tl.float32), tl.zeros((TILE // WIDTH, WIDTH), tl.float32)
    for tile in range(tl.program_id(1), tl.cdiv(rows, TILE // WIDTH), tl.num_programs(1)):
        row = _rows(tile, WIDTH)
        value = tl.where(row < rows, tl.load(x + row * channels + column, row < rows) - centre, 0)
        first += value
        second += value * value
    _keep(sums, first, second, WIDTH)


@kernel
def _settle(
    x: tensor,
    sums: tensor,
    figures: tensor,
    running_mean: tensor,
    running_var: tensor,
    batches: tensor,
    rows: tensor,
    parts: tensor,
    eps: tensor,
    momentum: tensor,
) -> None:
    """One channel's mean and inverse deviation, and its running figures."""
    channel, channels, part = tl.program_id(0), tl.num_programs(0), tl.arange(0, PROGRAMS)
    offset = tl.sum(tl.load(sums + channel * parts + part, part < parts, 0)) / rows
    square = tl.sum(tl.load(sums + (channels + channel) * parts + part, part < parts, 0)) / rows
    mean = offset + tl.load(x + tl.cast(rows // 2, tl.int64) * channels + channel)
    variance = tl.abs(square - offset * offset)  # Rounding may take it below zero.
    tl.store(figures + channel, mean)
    tl.store(figures + channels + channel, tl.rsqrt(variance + eps))
    old_mean, old_variance = tl.load(running_mean + channel), tl.load(running_var + channel)
    tl.debug_barrier()  # All threads read the old figures before one of them writes.
    tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean))
    tl.store(running_var + channel, old_variance + momentum * (variance * rows / (rows - 1) - old_variance))
    if channel == 0:
        tl.atomic_add(batches, 1, sem="relaxed")


@kernel
def _normalise(
    x: tensor,
    weight: tensor,
    bias: tensor,
    figures: tensor,
    slope: tensor,
    y: tensor,
    rows: tensor,
    WIDTH: constexpr,
) -> None:
    column, channels = _columns(WIDTH), tl.num_programs(0) * WIDTH
    mean, inverse = _pair(figures, WIDTH)
    scale, shift = inverse * tl.load(weight + column), tl.load(bias + column)
    for tile in range(tl.program_id(1), tl.cdiv(rows, TILE // WIDTH), tl.num_programs(1)):
        row = _rows(tile, WIDTH)
        z = (tl.load(x + row * channels + column, row < rows) - mean) * scale + shift
        if slope < 0:
            z *= tl.sigmoid(z)
        else:
            z *= tl.where(z > 0, 1.0, slope)
        tl.store(y + row * channels + column, z, row < rows)


@kernel
def _pass_back(
    x: tensor,
    weight: tensor,
    bias: tensor,
    figures: tensor,
    slope: tensor,
    dy: tensor,
    octets: tensor,
    sums: tensor,
    dx: tensor,
    rows: tensor,
    WIDTH: constexpr,
) -> None:
    """Without ``dx``, adds up the gradients of bias and weight. With it, ``sums`` holds those.

    The rows of ``dy`` lie ``octets`` times 8 values apart.
    """
    column, channels = _columns(WIDTH), tl.num_programs(0) * WIDTH
    mean, inverse = _pair(figures, WIDTH)
    gain, shift = tl.load(weight + column), tl.load(bias + column)
    if dx is None:
        d_bias, d_weight = (
            tl.zeros((TILE // WIDTH, WIDTH), tl.float32),
            tl.zeros((TILE // WIDTH, WIDTH), tl.float32),
        )
    else:
        d_bias, d_weight = _pair(sums, WIDTH)
        d_bias, d_weight = d_bias / rows, d_weight / rows
    for tile in range(tl.program_id(1), tl.cdiv(rows, TILE // WIDTH), tl.num_programs(1)):
        row = _rows(tile, WIDTH)
        unit = (tl.load(x + row * channels + column, row < rows, 0) - mean) * inverse
        dz = tl.load(dy + row * octets * 8 + column, row < rows, 0) * _steepness(unit * gain + shift, slope)
        if dx is None:
            d_bias += dz
            d_weight += dz * unit
        else:
            tl.store(
                dx + row * channels + column, (dz - d_bias - unit * d_weight) * (gain * inverse), row < rows
            )
    if dx is None:
        _keep(sums, d_bias, d_weight, WIDTH)


def _plan(x: Tensor) -> tuple[tuple[int, int], int, int, Tensor]:
    """The grid of programs, the rows, a program's width, and room for the programs' sums."""
    channels = x.shape[1]
    rows, width = x.numel() // channels, math.gcd(channels, 64)
    parts = min(triton.cdiv(rows * width, TILE.value), triton.cdiv(PROGRAMS.value * width, channels))
    return (channels // width, parts), rows, width, x.new_empty(2, channels, parts, dtype=torch.float32)


def forward(x: Tensor, norm: Any, slope: float) -> tuple[Tensor, Tensor]:
    """The result, and the figures that ``backward`` needs. A negative slope stands for SiLU."""
    grid, rows, width, sums = _plan(x)
    y, figures = torch.empty_like(x), sums.new_empty(sums.shape[:2])
    running = norm.running_mean, norm.running_var, norm.num_batches_tracked
    with torch.cuda.device_of(x):
        _moments[grid](x, sums, rows, width)
        _settle[(x.shape[1],)](x, sums, figures, *running, rows, grid[1], norm.eps, float(norm.momentum))
        _normalise[grid](x, norm.weight, norm.bias, figures, slope, y, rows, width)
    return y, figures


def backward(
    x: Tensor, weight: Tensor, bias: Tensor, figures: Tensor, slope: float, dy: Tensor
) -> tuple[Tensor, ...]:
    """The gradients of x, weight and bias. ``dy`` is read where it lies if it is a slice of a wider map."""
    grid, rows, width, sums = _plan(x)
    (_, channels, height, columns), pitch = x.shape, dy.stride(3)
    if pitch % 8 or dy.stride() != (height * columns * pitch, 1, columns * pitch, pitch):
        dy, pitch = dy.contiguous(memory_format=torch.channels_last), channels
    given, dx = (x, weight, bias, figures, slope, dy, pitch // 8), torch.empty_like(x)
    _pass_back[grid](*given, sums, None, rows, width)
    sums = sums.sum(2)
    _pass_back[grid](*given, sums, dx, rows, width)
    return dx, sums[1], sums[0]
