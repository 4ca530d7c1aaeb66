"""FA-YOLO's adaptive sparse self-attention (after Zhou et al., 2024), and the blocks made of it."""

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.blocks import Split
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.precision import full_precision


class Blend(nn.Module):
    """Two learned shares that sum to 1. A module, as MMYOLO's optimiser trains only weights and biases."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))

    def forward(self) -> Tensor:
        return self.weight.softmax(0)


@MODELS.register_module()
class ASSA(nn.Module):
    """Window attention that blends squared-ReLU and softmax scores.

    Windows are 10 wide, not upstream's 8, because 10 divides every level of a 640 px image.
    """

    offsets: Tensor

    def __init__(self, in_channels: int, window: int = 10, head_width: int = 32) -> None:
        super().__init__()
        self.window = window
        self.heads = max(in_channels // head_width, 1)
        if in_channels % self.heads:
            raise ValueError(f"ASSA cannot cut {in_channels} channels into {self.heads} equal heads")
        self.norm = nn.LayerNorm(in_channels)
        self.qkv = nn.Linear(in_channels, 3 * in_channels)
        self.project = nn.Linear(in_channels, in_channels)
        self.blend = Blend()
        self.position = nn.Embedding((2 * window - 1) ** 2, self.heads)
        nn.init.trunc_normal_(self.position.weight, std=0.02)
        tokens = torch.cartesian_prod(torch.arange(window), torch.arange(window))
        dy, dx = (tokens[:, None] - tokens + window - 1).unbind(-1)
        self.register_buffer("offsets", dy * (2 * window - 1) + dx, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        side = self.window
        pixels = x.permute(0, 2, 3, 1)
        qkv = self._windows(self.qkv(self.norm(pixels))).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.permute(3, 0, 1, 4, 2, 5)  # each (batch, windows, heads, tokens, width)

        if q.dtype == torch.float16:  # The square overflows it once a score reaches 256.
            q, k, v = q.float(), k.float(), v.float()
        with full_precision(x):
            bias = self.position(self.offsets).permute(2, 0, 1).contiguous()
            if height % side or width % side:
                real = self._windows(x.new_ones(1, height, width, 1))[0].mT.unsqueeze(1)
                bias = bias.masked_fill(real == 0, -torch.inf)
            scores = (q * q.shape[-1] ** -0.5) @ k.mT + bias.to(q.dtype)
            sparse, dense = self.blend()
            positive = scores.relu()
            attended = torch.addcmul(dense * scores.softmax(-1), sparse * positive, positive) @ v

        rows, columns = -(-height // side), -(-width // side)
        attended = attended.view(batch, rows, columns, self.heads, side, side, -1).permute(
            0, 1, 4, 2, 5, 3, 6
        )
        attended = attended.reshape(batch, rows * side, columns * side, channels)[:, :height, :width]
        return (pixels + self.project(attended)).permute(0, 3, 1, 2)

    def _windows(self, pixels: Tensor) -> Tensor:
        """(batch, height, width, c) -> (batch, windows, tokens, c), padded right and bottom with zeros."""
        batch, height, width, channels = pixels.shape
        side = self.window
        if height % side or width % side:
            pixels = F.pad(pixels, (0, 0, 0, -width % side, 0, -height % side))
        tiles = pixels.unflatten(2, (-1, side)).unflatten(1, (-1, side)).transpose(2, 3)
        return tiles.reshape(batch, -1, side * side, channels)


@MODELS.register_module()
class IRASSA(nn.Module):
    """An inverted residual block around ASSA. As usual in such blocks, the last layer is linear."""

    def __init__(self, in_channels: int, window: int = 10) -> None:
        super().__init__()
        wide = 2 * in_channels
        self.expand = Conv(in_channels, wide, 1)
        self.depthwise = Conv(wide, wide, groups=wide)
        self.attention = ASSA(wide, window)
        self.project = Conv(wide, in_channels, 1, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(self.attention(self.depthwise(self.expand(x))))


@MODELS.register_module()
class C3ASSA(Split):
    """C3k2 with IR-ASSA as its unit."""

    def __init__(self, in_channels: int, out_channels: int | None = None, num_blocks: int = 1) -> None:
        super().__init__(in_channels, out_channels or in_channels, IRASSA, num_blocks)
