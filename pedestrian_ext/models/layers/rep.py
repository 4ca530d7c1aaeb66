"""The re-parameterised convolution of YOLOv9 and RT-DETR (Ding et al., 2021), with no identity branch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pedestrian_ext.models.layers.conv import Conv


class RepConv(nn.Module):
    """SiLU of a 3x3 and a 1x1 branch added together. For inference they fold into one 3x3 kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.wide = Conv(channels, channels, linear=True)
        self.point = Conv(channels, channels, 1, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        if self.wide.bn.training or torch.is_grad_enabled():
            return F.silu(self.wide(x) + self.point(x))
        return F.silu(F.conv2d(x, *self.folded(), padding=1))

    def folded(self) -> tuple[Tensor, Tensor]:
        """The kernel and bias of one convolution that includes both branches."""
        (kernel, bias), (centre, centre_bias) = self.wide.folded(), self.point.folded()
        kernel[:, :, 1:2, 1:2] += centre
        return kernel, bias + centre_bias

    def flops_correction(self, out: Tensor) -> int:
        """The 1x1 branch, which is folded away when a model is counted."""
        return 2 * out[0].numel() * out.shape[1]
