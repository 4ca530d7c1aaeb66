"""The standard blocks of YOLOv8 and YOLO11. Weight names follow MMYOLO where it has the block."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.routing import joined, packed

MakeUnit = Callable[[int], nn.Module]  # channels -> a module that keeps its input's shape


class Bottleneck(nn.Module):
    """Two 3x3 convolutions."""

    def __init__(self, in_channels: int, expansion: float = 1.0, residual: bool = True) -> None:
        super().__init__()
        hidden = int(in_channels * expansion)
        self.conv1 = Conv(in_channels, hidden)
        self.conv2: nn.Module = Conv(hidden, in_channels)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x))
        return x + y if self.residual else y


def narrow_bottleneck(channels: int) -> Bottleneck:
    """The unit of YOLO11's lighter blocks."""
    return Bottleneck(channels, expansion=0.5)


class C3k(nn.Module):
    """The unit of YOLO11's deeper blocks: two bottlenecks on half the width, beside a shortcut."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        half = in_channels // 2
        self.main_conv = Conv(in_channels, half, 1)
        self.short_conv = Conv(in_channels, half, 1)
        self.blocks = nn.Sequential(Bottleneck(half), Bottleneck(half))
        self.final_conv = Conv(2 * half, in_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.final_conv(joined([self.blocks(self.main_conv(x)), self.short_conv(x)]))


class Split(nn.Module):
    """Runs half the channels through a chain of units and joins every step. The unit makes it C2f or C3k2."""

    def __init__(
        self, in_channels: int, out_channels: int, unit: MakeUnit, num_blocks: int = 1, ratio: float = 0.5
    ) -> None:
        super().__init__()
        width = int(out_channels * ratio)
        self.main_conv = Conv(in_channels, 2 * width, 1)
        self.final_conv = Conv((2 + num_blocks) * width, out_channels, 1)
        self.blocks = nn.ModuleList(unit(width) for _ in range(num_blocks))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = self.main_conv(x).chunk(2, 1)
        steps = [kept, packed(changed)]
        for block in self.blocks:
            steps.append(block(steps[-1]))
        return self.final_conv(joined(steps))


class SPPF(nn.Module):
    """Three chained 5x5 max-pools."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = Conv(channels, channels // 2, 1)
        self.conv2 = Conv(channels // 2 * 4, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.conv1(x)]
        for _ in range(3):
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.conv2(joined(maps))


class PixelAttention(nn.Module):
    """Self-attention over all pixels, then a feed-forward layer. Keys are half as wide as values."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(channels // 64, 1)
        self.value_width = channels // self.heads
        self.key_width = self.value_width // 2
        self.qkv = Conv(channels, channels + 2 * self.key_width * self.heads, 1, linear=True)
        self.position = Conv(channels, channels, groups=channels, linear=True)
        self.project = Conv(channels, channels, 1, linear=True)
        self.feed_forward = nn.Sequential(
            Conv(channels, 2 * channels, 1), Conv(2 * channels, channels, 1, linear=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height * width, self.heads, -1)
        q, k, v = tokens.transpose(1, 2).split([self.key_width, self.key_width, self.value_width], -1)

        def as_map(heads: Tensor) -> Tensor:
            return heads.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        attention = ((q * self.key_width**-0.5) @ k.mT).softmax(-1)
        x = x + self.project(as_map(attention @ v) + self.position(as_map(v)))
        return x + self.feed_forward(x)


class C2PSA(nn.Module):
    """Attention on half the channels."""

    def __init__(self, channels: int, num_blocks: int = 1) -> None:
        super().__init__()
        self.main_conv = Conv(channels, channels, 1)
        self.blocks = nn.Sequential(*(PixelAttention(channels // 2) for _ in range(num_blocks)))
        self.final_conv = Conv(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, attended = self.main_conv(x).chunk(2, 1)
        return self.final_conv(joined([kept, self.blocks(packed(attended))]))


def weighted_sum(maps: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
    total = maps[0] * weights[0]
    for x, weight in zip(maps[1:], weights[1:], strict=True):
        total = torch.addcmul(total, x, weight)
    return total
