"""A model rearranged for inference alone. It computes the same values, to rounding."""

import copy
from collections.abc import Iterator

import torch
from mmcv.cnn import ConvModule
from mmyolo.models.layers import RepVGGBlock
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layout import KNOWN_TO_WORK

ONEDNN_ACTIVATIONS = {nn.SiLU: "swish", nn.ReLU: "relu"}


class PackedConv(nn.Module):
    """A convolution and its activation as one oneDNN call, with the weights already in oneDNN's layout.

    ``F.conv2d`` would rearrange them at every call, and the activation would be a second pass over the map.
    These are the operators that ``torch.compile`` emits, without its minute of compiling for each shape.
    """

    def __init__(self, conv: nn.Conv2d, activation: str) -> None:
        super().__init__()
        geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        typical = [1, conv.in_channels, 32, 32]
        weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight.detach(), *geometry, typical)
        bias = None if conv.bias is None else conv.bias.detach()
        self.arguments: tuple = (weight, bias, *geometry, activation, [], "")

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise.default(x, *self.arguments)


def folded(model: nn.Module) -> nn.Module:
    """A copy with BatchNorm and parallel branches folded into the convolutions."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for module in list(model.modules()):
        if type(module) is RepVGGBlock:
            module.switch_to_deploy()
    for unit, norm, _ in _units(model):
        if isinstance(statistics := getattr(unit, norm, None), _BatchNorm):
            unit.conv = fuse_conv_bn_eval(unit.conv, statistics)
            setattr(unit, norm, nn.Identity())
    return model


def pack(model: nn.Module) -> None:
    """Turns a folded model's convolutions into ``PackedConv``. It then runs on the CPU only."""
    for unit, norm, activation in _units(model):
        if isinstance(getattr(unit, norm, nn.Identity()), nn.Identity):
            fused = ONEDNN_ACTIVATIONS.get(type(getattr(unit, activation, None)))
            unit.conv = PackedConv(unit.conv, fused or "none")
            if fused:
                setattr(unit, activation, nn.Identity())


def _units(module: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """Each unit of convolution, norm and activation, with the names of the last two. A user's own block may
    do anything with its parts, so it stays as it is."""
    conv = getattr(module, "conv", None)
    if type(conv) is nn.Conv2d and conv.padding_mode == "zeros" and not isinstance(conv.padding, str):
        if type(module) is Conv:
            yield module, "bn", "act"
        elif type(module) is ConvModule and module.order == ("conv", "norm", "act"):
            yield module, module.norm_name or "", "activate"
    for child in list(module.children()):
        if type(child).__module__.partition(".")[0] in KNOWN_TO_WORK:
            yield from _units(child)
