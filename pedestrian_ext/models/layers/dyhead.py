"""One block of the dynamic head (Dai et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pedestrian_ext.models.layers.blocks import weighted_sum
from pedestrian_ext.models.layers.deform import deform_conv3x3


class DeformBranch(nn.Module):
    """A modulated deformable 3x3 convolution and GroupNorm."""

    def __init__(self, channels: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        bound = (9 * channels) ** -0.5
        self.weight = nn.Parameter(torch.empty(channels, channels, 3, 3).uniform_(-bound, bound))
        self.norm = nn.GroupNorm(16, channels)

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        offset, mask = guide.split([18, 9], 1)
        return self.norm(deform_conv3x3(x, offset, mask.sigmoid(), self.weight, self.stride))


class DyHeadBlock(nn.Module):
    """Spatial, scale and task attention across levels, with weights shared by all of them.

    The original gives a level's offsets, unresized, to the convolution on the coarser level, which reads
    them with the wrong row length. We average them down to that level's size.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.guide = nn.Conv2d(channels, 27, 3, padding=1)
        self.same = DeformBranch(channels)
        self.finer = DeformBranch(channels, stride=2)
        self.coarser = DeformBranch(channels)
        self.scale = nn.Conv2d(channels, 1, 1)
        self.task = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1), nn.ReLU(), nn.Conv2d(channels // 4, 4 * channels, 1)
        )
        for conv in [module for module in self.modules() if isinstance(module, nn.Conv2d)]:
            assert conv.bias is not None
            nn.init.normal_(conv.weight, std=0 if conv is self.guide else 0.01)
            nn.init.zeros_(conv.bias)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        return [self._level(levels, index) for index in range(len(levels))]

    def _level(self, levels: Sequence[Tensor], index: int) -> Tensor:
        guide = self.guide(levels[index])
        branches = [self.same(levels[index], guide)]
        if index > 0:
            branches.append(self.finer(levels[index - 1], guide))
        if index < len(levels) - 1:
            coarse = self.coarser(levels[index + 1], F.avg_pool2d(guide, 2, ceil_mode=True))
            branches.append(F.interpolate(coarse, guide.shape[2:], mode="bilinear", align_corners=True))

        means = [F.adaptive_avg_pool2d(branch, 1) for branch in branches]
        shares = [F.hardsigmoid(self.scale(mean).relu()) / len(branches) for mean in means]
        z = weighted_sum(branches, shares)
        a1, b1, a2, b2 = (F.hardsigmoid(self.task(weighted_sum(means, shares))) - 0.5).chunk(4, 1)
        # max(p, q) as q + relu(p - q), whose backward pass needs no comparisons of whole maps.
        second = torch.addcmul(b2, z, 2 * a2)
        return second + torch.addcmul(b1 - b2, z, 1 + 2 * (a1 - a2)).relu_()
