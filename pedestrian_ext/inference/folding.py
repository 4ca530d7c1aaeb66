"""A model with its BatchNorm and parallel branches folded into the convolutions."""

import copy
from types import SimpleNamespace
from typing import Any

from mmyolo.models.layers import RepVGGBlock
from torch import Tensor, nn

from pedestrian_ext.models.layers.blocks import C2PSA, Split
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.rep import RepConv


def folded(model: nn.Module) -> nn.Module:
    """A copy, for tracing. The exporter itself folds a BatchNorm that simply follows a convolution."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is RepConv:
                _take(child.wide, *child.folded())
                child.wide.act = nn.SiLU()
                setattr(parent, name, child.wide)
    for module in list(model.modules()):
        if isinstance(module, RepVGGBlock):
            module.switch_to_deploy()
        elif type(module) is Conv and isinstance(module.bn, nn.BatchNorm2d):
            _take(module, *module.folded())
    return model


def with_halves_apart(model: nn.Module) -> nn.Module:
    """Alters a folded model so that no map is sliced, for which ONNX Runtime leaves its fast layout."""
    block: Any
    for block in [module for module in model.modules() if type(module) in (Split, C2PSA)]:
        if type(block.main_conv.bn) is nn.Identity and type(block.main_conv.act) is nn.SiLU:
            block.main_conv = _Halves(block.main_conv)
    return model


class _Halves(nn.Module):
    """Stands in for a ``Conv`` whose output is only ever asked for ``chunk(2, 1)``."""

    def __init__(self, unit: Any) -> None:
        super().__init__()
        self.halves = nn.ModuleList(copy.deepcopy(unit) for _ in range(2))
        for name, whole in unit.conv.named_parameters():
            for half, values in zip(self.halves, whole.chunk(2), strict=True):
                setattr(half.conv, name, nn.Parameter(values.clone(), requires_grad=False))

    def forward(self, x: Tensor) -> SimpleNamespace:
        return SimpleNamespace(chunk=lambda *_: [half(x) for half in self.halves])


def _take(unit: Conv, kernel: Tensor, bias: Tensor) -> None:
    unit.conv = copy.deepcopy(unit.conv)  # Another unit may share it, under its own BatchNorm.
    unit.conv.weight, unit.conv.bias = (nn.Parameter(part, requires_grad=False) for part in (kernel, bias))
    unit.bn = nn.Identity()
