"""YOLO-RAD's receptive-field attention (after Zhang et al., 2023), and the blocks made of it."""

import torch
import torch.nn.functional as F
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.blocks import Bottleneck, Split
from pedestrian_ext.models.layers.conv import Conv, batch_norm
from pedestrian_ext.models.layers.norm import can_fuse, has_hooks, normalised
from pedestrian_ext.models.layers.rfa_fused import fused
from pedestrian_ext.precision import widened, working_dtype


@MODELS.register_module()
class RFAConv(nn.Module):
    """A 3x3 convolution that weighs nine features of each receptive field by attention.

    Upstream tiles the nine into a map three times the size and convolves it with stride 3. A 1x1
    convolution over nine times the channels is the same, without the copy. It ends in SiLU, like the
    layer that it replaces, where upstream has ReLU.
    """

    def __init__(self, in_channels: int, out_channels: int | None = None, stride: int = 1) -> None:
        super().__init__()
        wide = 9 * in_channels
        self.in_channels, self.stride = in_channels, stride
        # The features are a depthwise convolution of nine copies of the input. For a narrow or strided
        # layer, a dense convolution whose kernel is mostly zeros gives them several times faster.
        self.dense = in_channels <= 32 or stride > 1
        # In all four layers, feature j of channel c has index j * in_channels + c. Upstream's order,
        # 9 * c + j, would keep the softmax from working on neighbouring channels at once.
        self.logits = nn.Conv2d(wide, wide, 1, groups=wide, bias=False)
        self.features = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False)
        self.norm = batch_norm(wide)
        self.act = nn.ReLU(inplace=True)
        self.project = Conv(wide, out_channels or in_channels, 1)

    def attention(self, x: Tensor) -> Tensor:
        """The weights of the nine features, as (batch, h, w, 9, channels)."""
        # On CUDA, the pool's own padding shifts its gradient by a pixel in our layout (pytorch#188344).
        pooled = F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 3, self.stride).permute(0, 2, 3, 1).unsqueeze(3)
        logits = pooled * self.logits.weight.view(9, -1).to(pooled.dtype)
        # A CPU's softmax is vectorised only over 32 channels of 16 bits, or 16 of 32.
        return (widened(logits) if self.in_channels < 32 else logits).softmax(3).to(logits.dtype)

    def _features(self, x: Tensor) -> Tensor:
        if not self.dense:
            return self.features(torch.cat([x] * 9, 1))
        own_channel = torch.eye(self.in_channels, dtype=x.dtype, device=x.device).repeat(9, 1)
        return F.conv2d(x, self.features.weight * own_channel[..., None, None], None, self.stride, 1)

    def flops_correction(self, out: Tensor) -> int:
        """What a count of the operations run misses (the logits) less what it adds (the zeros above)."""
        zeros = 9 * (self.in_channels - 1) if self.dense else 0
        return 2 * out[0, 0].numel() * 9 * self.in_channels * (1 - zeros)

    def _fuses(self, x: Tensor) -> bool:
        """The fused form reads the weights and calls no layer, so each must be the one that it assumes."""
        return (
            can_fuse(x, self.norm)
            and working_dtype(x) != torch.float16
            and x.shape[1] == self.in_channels
            and x[:, 0, :: self.stride, :: self.stride].numel() > 1  # A single value has no variance.
            and [*map(type, (self, self.act, self.project))] == [RFAConv, nn.ReLU, Conv]
            and type(self.features) is type(self.project.conv) is nn.Conv2d
            and not any(map(has_hooks, self.modules()))
        )

    def forward(self, x: Tensor) -> Tensor:
        if self._fuses(x):
            return fused(self, x)
        attention = self.attention(x).flatten(3).permute(0, 3, 1, 2)
        return self.project(normalised(self._features(x), self.norm, self.act) * attention)


@MODELS.register_module()
class RFABottleneck(Bottleneck):
    """The unit of C2f with RFAConv as its second convolution."""

    def __init__(self, in_channels: int, residual: bool = True) -> None:
        super().__init__(in_channels, residual=residual)
        self.conv2 = RFAConv(in_channels)


@MODELS.register_module(name=["C2fRFA", "C2f_RFA"])
class C2fRFA(Split):
    """C2f made of ``RFABottleneck`` units."""

    def __init__(
        self, in_channels: int, out_channels: int | None = None, num_blocks: int = 1, residual: bool = True
    ) -> None:
        super().__init__(
            in_channels, out_channels or in_channels, lambda width: RFABottleneck(width, residual), num_blocks
        )
