"""FA-YOLO's feature enhancement module."""

import torch
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.routing import joined


@MODELS.register_module()
class FEM(nn.Module):
    """A local branch plus a channel gate.

    The paper adds F to concat(F, L), whose widths differ. We halve the branch and add the input instead.
    """

    def __init__(self, in_channels: int, reduction: int = 16) -> None:
        super().__init__()
        half, squeezed = in_channels // 2, max(in_channels // reduction, 1)
        self.reduce = Conv(in_channels, half, 1)
        self.local = Conv(half, in_channels - half)
        self.gate = nn.Sequential(
            nn.Conv2d(in_channels, squeezed, 1), nn.ReLU(), nn.Conv2d(squeezed, in_channels, 1), nn.Sigmoid()
        )
        self.project = Conv(in_channels, in_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        gate = self.gate(x.mean((2, 3), keepdim=True))
        return self.project(torch.addcmul(joined([reduced, self.local(reduced)]), x, 1 + gate))
