"""The path aggregation necks of YOLOv8 and YOLO11, with places for other blocks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mmengine.model import BaseModule
from mmyolo.models.utils import make_divisible, make_round
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.layers.blocks import Bottleneck, C3k, MakeUnit, Split, narrow_bottleneck
from pedestrian_ext.models.layers.conv import restyle
from pedestrian_ext.models.layers.routing import doubled, joined
from pedestrian_ext.models.parts import downsampler, unit_or


@MODELS.register_module()
class YOLOv8Neck(BaseModule):
    """A top-down and a bottom-up pass, with the arguments and weight names of MMYOLO's ``YOLOv8PAFPN``.

    Args:
        out_channels: By default the coarsest input's width, halved at each finer level.
        unit: Replaces the unit inside every block.
        output_unit: Replaces it only in the blocks whose outputs leave the neck.
        downsample: Replaces the stride-2 convolutions.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: Sequence[int] | None = None,
        widen_factor: float = 1.0,
        deepen_factor: float = 1.0,
        num_csp_blocks: int = 3,
        unit: dict | None = None,
        output_unit: dict | None = None,
        downsample: dict | None = None,
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        top = len(in_channels) - 1
        out_channels = out_channels or [in_channels[top] >> (top - level) for level in range(top + 1)]
        ins = [make_divisible(width, widen_factor) for width in in_channels]
        outs = [make_divisible(width, widen_factor) for width in out_channels]
        inner = [*outs[:top], ins[top]]  # after the top-down pass

        def block(channels: int, level: int, leaves: bool) -> Split:
            make_unit = unit_or(output_unit if leaves and output_unit else unit, self._unit(level == top))
            return Split(channels, outs[level], make_unit, make_round(num_csp_blocks, deepen_factor))

        self.top_down_layers = nn.ModuleList(
            block(inner[level + 1] + ins[level], level, leaves=level == 0) for level in reversed(range(top))
        )
        self.downsample_layers = nn.ModuleList(downsampler(downsample)(width, width) for width in outs[:top])
        self.bottom_up_layers = nn.ModuleList(
            block(outs[level] + inner[level + 1], level + 1, leaves=True) for level in range(top)
        )
        restyle(self, norm_cfg, act_cfg)

    def _unit(self, coarsest: bool) -> MakeUnit:
        return partial(Bottleneck, residual=False)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        inner = [inputs[-1]]
        for block, finer in zip(self.top_down_layers, inputs[-2::-1], strict=True):
            inner.append(block(joined([doubled(inner[-1]), finer])))
        outs = [inner.pop()]
        for downsample, block in zip(self.downsample_layers, self.bottom_up_layers, strict=True):
            outs.append(block(joined([downsample(outs[-1]), inner.pop()])))
        return tuple(outs)


@MODELS.register_module()
class YOLO11PAFPN(YOLOv8Neck):
    """YOLO11's neck in its n and s form."""

    def __init__(self, in_channels: Sequence[int], num_csp_blocks: int = 2, **kwargs: Any) -> None:
        super().__init__(in_channels, num_csp_blocks=num_csp_blocks, **kwargs)

    def _unit(self, coarsest: bool) -> MakeUnit:
        return C3k if coarsest else narrow_bottleneck


@MODELS.register_module()
class RFAPAFPN(YOLOv8Neck):
    """YOLO-RAD's neck."""

    def __init__(self, **kwargs: Any) -> None:
        unit = {"type": "RFABottleneck", "residual": False}
        parts: dict[str, Any] = {"unit": unit, "downsample": {"type": "RFAConv"}}
        super().__init__(**parts | kwargs)
