"""HGNetv2 in its L form."""

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv, restyle
from pedestrian_ext.precision import full_precision, widened

LAYERS = 6  # in every block


class Depthwise(Conv):
    """Runs in float32 on a CPU, where the bf16 gradients of a 5x5 or strided kernel are far slower."""

    def __init__(self, channels: int, kernel_size: int, stride: int = 1, linear: bool = False) -> None:
        super().__init__(channels, channels, kernel_size, stride, groups=channels, linear=linear)

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        with full_precision(x):
            return super().forward(widened(x)).to(x.dtype)


class Stem(nn.Module):
    """Reaches stride 4. Halfway, two 2x2 convolutions run beside a 2x2 max-pool."""

    def __init__(self, width: int, out_channels: int) -> None:
        super().__init__()
        self.first = Conv(3, width, stride=2)
        self.narrow = Conv(width, width // 2, 2, padding=0)
        self.widen = Conv(width // 2, width, 2, padding=0)
        self.merge = Conv(2 * width, width, stride=2)
        self.last = Conv(width, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        right_and_bottom = (0, 1, 0, 1)
        x = F.pad(self.first(x), right_and_bottom)
        convolved = self.widen(F.pad(self.narrow(x), right_and_bottom))
        return self.last(self.merge(torch.cat([F.max_pool2d(x, 2, stride=1), convolved], 1)))


class HGBlock(nn.Module):
    """A chain of layers whose every step is joined. A block that keeps its width adds its input."""

    def __init__(self, in_channels: int, width: int, out_channels: int, light: bool = False) -> None:
        super().__init__()

        def layer(channels: int) -> nn.Module:
            if light:
                return nn.Sequential(Conv(channels, width, 1, linear=True), Depthwise(width, 5))
            return Conv(channels, width)

        self.layers = nn.ModuleList(layer(width if index else in_channels) for index in range(LAYERS))
        self.squeeze = Conv(in_channels + LAYERS * width, out_channels // 2, 1)
        self.expand = Conv(out_channels // 2, out_channels, 1)
        self.residual = in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        steps = [x]
        for layer in self.layers:
            steps.append(layer(steps[-1]))
        out = self.expand(self.squeeze(torch.cat(steps, 1)))
        return x + out if self.residual else out


def _halving(channels: int) -> Depthwise:
    return Depthwise(channels, 3, stride=2, linear=True)


@MODELS.register_module()
class HGNetV2(nn.Module):
    """Gives the levels of stride 8, 16 and 32."""

    out_channels = (512, 1024, 2048)

    def __init__(self) -> None:
        super().__init__()
        self.stem = Stem(32, 48)
        self.stage1 = HGBlock(48, 48, 128)
        self.stage2 = nn.Sequential(_halving(128), HGBlock(128, 96, 512))
        blocks = (HGBlock(channels, 192, 1024, light=True) for channels in (512, 1024, 1024))
        self.stage3 = nn.Sequential(_halving(512), *blocks)
        self.stage4 = nn.Sequential(_halving(1024), HGBlock(1024, 384, 2048, light=True))
        restyle(self, None, {"type": "ReLU", "inplace": True})

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        fine = self.stage2(self.stage1(self.stem(x)))
        middle = self.stage3(fine)
        return fine, middle, self.stage4(middle)
