"""A feature pyramid (Lin et al., 2017) whose finer levels are narrower."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmyolo.models.utils import make_divisible
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.layers.conv import Conv, restyle
from pedestrian_ext.models.layers.routing import doubled


@MODELS.register_module()
class TaperedFPN(BaseModule):
    """One top-down pass. A level is narrowed before it is enlarged, and added to the next, not joined to it.

    With fewer inputs than ``out_channels``, the first of those are left out.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: Sequence[int] = (32, 64, 96, 96),
        widen_factor: float = 1.0,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if len(out_channels) < len(in_channels):
            raise InputError(f"TaperedFPN has {len(in_channels)} levels, so it needs as many out_channels.")
        in_channels = [make_divisible(width, widen_factor) for width in in_channels]
        widths = [make_divisible(width, widen_factor) for width in out_channels[-len(in_channels) :]]
        self.lateral = nn.ModuleList(Conv(*pair, 1) for pair in zip(in_channels, widths, strict=True))
        self.narrow = nn.ModuleList(Conv(*pair, 1) for pair in zip(widths[1:], widths, strict=False))
        self.mix = nn.ModuleList(Conv(width, width) for width in widths[:-1])
        restyle(self, norm_cfg, act_cfg)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outs = [lateral(x) for lateral, x in zip(self.lateral, inputs, strict=True)]
        for level in reversed(range(len(self.mix))):
            outs[level] = self.mix[level](outs[level] + doubled(self.narrow[level](outs[level + 1])))
        return tuple(outs)
