"""A model with its BatchNorm and parallel branches folded into the convolutions."""

import copy
from typing import Any

from mmyolo.models.layers import RepVGGBlock
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.rep import RepConv


def folded(model: nn.Module) -> nn.Module:
    """A copy, for tracing. The exporter itself folds a BatchNorm that simply follows a convolution."""
    model = copy.deepcopy(model).eval().requires_grad_(False)
    module: Any
    for module in list(model.modules()):
        if isinstance(module, RepVGGBlock):
            module.switch_to_deploy()
        elif type(module) is Conv and isinstance(module.bn, nn.BatchNorm2d):
            module.conv, module.bn = fuse_conv_bn_eval(module.conv, module.bn), nn.Identity()
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is RepConv:
                setattr(parent, name, _one_branch(child))
    return model


def _one_branch(block: RepConv) -> Conv:
    unit, point = block.wide, block.point.conv
    assert unit.conv.bias is not None and point.bias is not None
    unit.conv.weight.data[:, :, 1:2, 1:2] += point.weight
    unit.conv.bias.data += point.bias
    unit.act = nn.SiLU()
    return unit
