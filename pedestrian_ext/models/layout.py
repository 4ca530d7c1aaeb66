"""The channels-last memory layout, in which convolutions and BatchNorm are fastest."""

from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from pedestrian_ext.models.layers.norm import normalised

KNOWN_TO_WORK = ("pedestrian_ext", "torch", "mmengine", "mmcv", "mmdet", "mmyolo")


class FusedConvModule(ConvModule):
    """mmcv's unit with our BatchNorm step."""

    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        if self.with_explicit_padding or not (activate and norm):
            return super().forward(x, activate, norm)
        return normalised(self.conv(x), self.norm, self.activate if self.with_activation else nn.Identity())


class SubsamplingConv2d(nn.Conv2d):
    """A strided 1x1 convolution. In our layout and with few input channels, oneDNN's backward pass of one
    writes past its buffer."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return super().forward(x)
        return F.conv2d(
            x[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups
        )


def use_channels_last(model: nn.Module) -> None:
    """Converts a model's kernels. A block from elsewhere keeps the usual layout and is given inputs in it,
    since ``Tensor.view`` often fails on ours. It can opt in with the attribute ``channels_last = True``."""
    if type(model) is ConvModule and model.order == ("conv", "norm", "act") and model.with_norm:
        model.__class__ = FusedConvModule
    if (
        type(model) is nn.Conv2d
        and (model.kernel_size, model.padding) == ((1, 1), (0, 0))
        and max(model.stride) > 1
    ):
        model.__class__ = SubsamplingConv2d
    for parameter in model.parameters(recurse=False):
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    for child in model.children():
        if getattr(child, "channels_last", type(child).__module__.partition(".")[0] in KNOWN_TO_WORK):
            use_channels_last(child)
        else:
            child.register_forward_pre_hook(_give_contiguous)


def _give_contiguous(_module: nn.Module, inputs: tuple) -> tuple:
    def contiguous(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(contiguous, value))
        return value.contiguous() if isinstance(value, Tensor) else value

    return contiguous(inputs)
