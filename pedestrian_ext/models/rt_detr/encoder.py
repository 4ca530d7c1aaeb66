"""RT-DETR's hybrid encoder: attention within the coarsest level, then convolutions across levels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.models.layers import DetrTransformerEncoderLayer
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.rep import RepConv

WIDTH, HEADS, FEED_FORWARD = 256, 8, 1024


def sine_positions(size: Sequence[int], device: torch.device) -> Tensor:
    """(pixels, WIDTH), row by row: the sines and cosines of y, then those of x."""
    rates = 10000 ** -(torch.arange(WIDTH // 4, device=device) / (WIDTH // 4))
    places = torch.cartesian_prod(*(torch.arange(side, device=device) for side in size))
    angles = places[..., None] * rates
    return torch.cat([angles.sin(), angles.cos()], 2).flatten(1)


def attention_cfg() -> dict:
    # mmcv's default for dropout_layer is one shared dict, and building a DETR writes its own rate into that.
    return {"embed_dims": WIDTH, "num_heads": HEADS, "dropout_layer": None}


class Fusion(nn.Module):
    """Merges two maps of one size: three ``RepConv`` beside a shortcut."""

    def __init__(self) -> None:
        super().__init__()
        self.main_conv = Conv(2 * WIDTH, WIDTH, 1)
        self.short_conv = Conv(2 * WIDTH, WIDTH, 1)
        self.blocks = nn.Sequential(*(RepConv(WIDTH) for _ in range(3)))

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        x = torch.cat([first, second], 1)
        return self.blocks(self.main_conv(x)) + self.short_conv(x)


@MODELS.register_module()
class HybridEncoder(nn.Module):
    """Levels go in and come out finest first."""

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__()
        self.project = nn.ModuleList(Conv(channels, WIDTH, 1, linear=True) for channels in in_channels)
        self.attention = DetrTransformerEncoderLayer(
            attention_cfg(),
            {"embed_dims": WIDTH, "feedforward_channels": FEED_FORWARD, "act_cfg": {"type": "GELU"}},
        )
        steps = range(len(in_channels) - 1)
        self.lateral_layers = nn.ModuleList(Conv(WIDTH, WIDTH, 1) for _ in steps)
        self.top_down_layers = nn.ModuleList(Fusion() for _ in steps)
        self.downsample_layers = nn.ModuleList(Conv(WIDTH, WIDTH, stride=2) for _ in steps)
        self.bottom_up_layers = nn.ModuleList(Fusion() for _ in steps)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        *finer, x = (project(level) for project, level in zip(self.project, inputs, strict=True))
        tokens, size = x.flatten(2).mT, x.shape[2:]
        positions = sine_positions(size, x.device).to(x.dtype)
        x = self.attention(tokens, positions, None).contiguous().unflatten(1, size).permute(0, 3, 1, 2)
        laterals = []
        for lateral, fuse in zip(self.lateral_layers, self.top_down_layers, strict=True):
            laterals.append(lateral(x))
            x = fuse(F.interpolate(laterals[-1], scale_factor=2.0), finer.pop())
        outs = [x]
        for downsample, fuse in zip(self.downsample_layers, self.bottom_up_layers, strict=True):
            outs.append(fuse(downsample(outs[-1]), laterals.pop()))
        return tuple(outs)
