"""The convolution, BatchNorm and SiLU unit that every network here is made of."""

from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import build_activation_layer, build_norm_layer
from torch import Tensor, nn

from pedestrian_ext.models.layers.norm import normalised


def batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=0.001, momentum=0.03)


class Conv(nn.Module):
    """A bias-free convolution, BatchNorm and SiLU, with the weight names of mmcv's ``ConvModule``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        padding: int | None = None,
        linear: bool = False,
    ) -> None:
        super().__init__()
        padding = kernel_size // 2 if padding is None else padding
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, 1, groups, bias=False)
        self.bn: nn.Module = batch_norm(out_channels)
        self.act: nn.Module = nn.Identity() if linear else nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        conv, bn = self.conv, self.bn
        if bn.training or torch.is_grad_enabled() or not isinstance(bn, nn.BatchNorm2d):
            return normalised(conv(x), bn, self.act)
        # Folding costs a pass over the weights and saves one over the much larger map.
        return self.act(F.conv2d(x, *self.folded(), conv.stride, conv.padding, groups=conv.groups))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of one convolution that includes the BatchNorm."""
        bn: Any = self.bn
        scale = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
        return self.conv.weight * scale.view(-1, 1, 1, 1), bn.bias - bn.running_mean * scale


def restyle(network: nn.Module, norm_cfg: dict | None, act_cfg: dict | None) -> None:
    """Gives every ``Conv`` in a network the norm and activation of an MMYOLO config."""
    for unit in [module for module in network.modules() if isinstance(module, Conv)]:
        if norm_cfg is not None:
            unit.bn = build_norm_layer(norm_cfg, unit.conv.out_channels)[1]
        if act_cfg is not None and not isinstance(unit.act, nn.Identity):
            unit.act = build_activation_layer(act_cfg)
