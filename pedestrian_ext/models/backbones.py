"""The backbones of YOLOv8, YOLO11 and Crowd-YOLO, with places for other blocks."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mmcv.cnn.bricks.plugin import infer_abbr
from mmengine.model import BaseModule
from mmyolo.models.utils import make_divisible, make_round
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.layers.blocks import C2PSA, SPPF, Bottleneck, C3k, Split, narrow_bottleneck
from pedestrian_ext.models.layers.contrast import LocalContrast
from pedestrian_ext.models.layers.conv import Conv, restyle
from pedestrian_ext.models.parts import downsampler, unit_or

STAGES = 4


@MODELS.register_module()
class YOLOv8Backbone(BaseModule):
    """A stem and four stages, with the arguments and weight names of MMYOLO's ``YOLOv8CSPDarknet``.

    Args:
        out_indices: The stages to return. Stage 1 has stride 4, and stage 4 stride 32.
        plugins: Blocks to add, each ``dict(cfg=..., stages=(four booleans))``. They end their stage, or
            with ``position='after_block'`` come before the last stage's pooling and attention.
        unit: Replaces the unit inside every stage's block.
        downsample: Replaces the stride-2 convolution that opens every stage.
        frozen_stages: The last stage that does not train. The stem is 0.
        norm_eval: Keeps the BatchNorm statistics as they are.
    """

    def __init__(
        self,
        widen_factor: float = 1.0,
        deepen_factor: float = 1.0,
        last_stage_out_channels: int = 1024,
        out_indices: Sequence[int] = (2, 3, 4),
        plugins: Sequence[dict] | None = None,
        unit: dict | None = None,
        downsample: dict | None = None,
        frozen_stages: int = -1,
        norm_eval: bool = False,
        arch: str = "P5",
        norm_cfg: dict | None = None,
        act_cfg: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if arch != "P5":
            raise InputError(f"{type(self).__name__} has only arch='P5', not {arch!r}.")
        self.deepen_factor, self.unit = deepen_factor, unit
        self.out_indices, self.frozen_stages, self.norm_eval = out_indices, frozen_stages, norm_eval
        nominal = (64, 128, 256, 512, last_stage_out_channels)
        channels, *widths = (make_divisible(width, widen_factor) for width in nominal)
        self.stem: nn.Module = Conv(3, channels, stride=2)
        for stage, width in enumerate(widths, 1):
            layers, channels = self._stage(stage, channels, width, downsampler(downsample))
            self.add_module(f"stage{stage}", _with_plugins(layers, plugins or (), stage, channels))
        restyle(self, norm_cfg, act_cfg)
        for frozen in list(self.children())[: frozen_stages + 1]:
            frozen.requires_grad_(False)

    def _stage(
        self, stage: int, channels: int, width: int, downsample: Callable[[int, int], nn.Module]
    ) -> tuple[list[nn.Module], int]:
        """A stage's layers and its output channels."""
        depth = make_round(6 if stage in (2, 3) else 3, self.deepen_factor)
        layers = [downsample(channels, width), Split(width, width, unit_or(self.unit, Bottleneck), depth)]
        return [*layers, SPPF(width)] if stage == STAGES else layers, width

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        outs = []
        for index, stage in enumerate(self.children()):
            x = stage(x)
            if index in self.out_indices:
                outs.append(x)
        return tuple(outs)

    def train(self, mode: bool = True) -> YOLOv8Backbone:
        super().train(mode)
        for frozen in list(self.children())[: self.frozen_stages + 1]:
            frozen.eval()
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self


@MODELS.register_module()
class YOLO11Backbone(YOLOv8Backbone):
    """YOLO11's backbone in its n and s form. Before widening, its outputs are 512, 512 and 1024 wide."""

    def _stage(
        self, stage: int, channels: int, width: int, downsample: Callable[[int, int], nn.Module]
    ) -> tuple[list[nn.Module], int]:
        depth = make_round(2, self.deepen_factor)
        if stage <= 2:
            unit = unit_or(self.unit, narrow_bottleneck)
            return [downsample(channels, width), Split(width, 2 * width, unit, depth, ratio=0.25)], 2 * width
        layers = [downsample(channels, width), Split(width, width, unit_or(self.unit, C3k), depth)]
        return [*layers, SPPF(width), C2PSA(width, depth)] if stage == STAGES else layers, width


@MODELS.register_module()
class RFACSPDarknet(YOLOv8Backbone):
    """YOLO-RAD's backbone. The stem stays plain, since it sees raw pixels."""

    def __init__(self, **kwargs: Any) -> None:
        parts: dict[str, Any] = {"unit": {"type": "RFABottleneck"}, "downsample": {"type": "RFAConv"}}
        super().__init__(**parts | kwargs)


@MODELS.register_module()
class ResidualBackbone(YOLOv8Backbone):
    """Crowd-YOLO's backbone: plain residual units, with no map split or joined. Its convolutions are wide
    enough to run near a processor's peak.

    Args:
        depths: The units in each stage, before ``deepen_factor``.
        contrast: Normalises the image's local contrast first.
    """

    def __init__(self, depths: Sequence[int] = (1, 2, 2, 1), contrast: bool = False, **kwargs: Any) -> None:
        if len(depths) != STAGES:
            raise InputError(f"ResidualBackbone needs {STAGES} depths, not {depths}.")
        self.depths = depths
        super().__init__(**kwargs)
        if contrast:
            self.stem = nn.Sequential(LocalContrast(), self.stem)

    def _stage(
        self, stage: int, channels: int, width: int, downsample: Callable[[int, int], nn.Module]
    ) -> tuple[list[nn.Module], int]:
        unit = unit_or(self.unit, partial(Bottleneck, expansion=(0.5, 0.75, 0.75, 1)[stage - 1]))
        depth = make_round(self.depths[stage - 1], self.deepen_factor)
        layers = [downsample(channels, width), nn.Sequential(*(unit(width) for _ in range(depth)))]
        return [*layers, SPPF(width)] if stage == STAGES else layers, width


def _with_plugins(layers: list[nn.Module], plugins: Sequence[dict], stage: int, channels: int) -> nn.Module:
    """A stage whose plugins are named after their class, so that its own layers keep their numbers."""
    added: dict[str, list[tuple[str, nn.Module]]] = {"after_block": [], "after_stage": []}
    names: list[str] = []
    for plugin in plugins:
        stages, position = plugin.get("stages") or [True] * STAGES, plugin.get("position", "after_stage")
        known = "cfg" in plugin and set(plugin) <= {"cfg", "stages", "position"}
        if not known or len(stages) != STAGES or position not in added:
            raise InputError(
                f"The backbone plugin {dict(plugin)} should have the form dict(cfg=dict(type=...), "
                "stages=(False, True, True, True)), and may add position='after_block'."
            )
        if stages[stage - 1]:
            module = MODELS.build({"in_channels": channels, **plugin["cfg"]})
            name = infer_abbr(type(module))
            added[position].append((f"{name}_block{names.count(name) or ''}", module))
            names.append(name)
    own = [(str(index), layer) for index, layer in enumerate(layers)]
    return nn.Sequential(OrderedDict(own[:2] + added["after_block"] + own[2:] + added["after_stage"]))
