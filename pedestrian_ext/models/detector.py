"""A one-stage detector whose parts find their own channels."""

from collections.abc import Sequence

import torch
from mmdet.models.detectors import SingleStageDetector
from mmengine.model import BaseDataPreprocessor
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.models.heads.grid import Grid
from pedestrian_ext.models.recording import Recording
from pedestrian_ext.models.switches import apply_switches
from pedestrian_ext.precision import working_dtype

PROBE_SIZE = 128  # the coarsest stride that can be measured


@MODELS.register_module()
class BatchPreprocessor(BaseDataPreprocessor):
    """Moves a batch of uint8 BGR images to the device, and there makes it RGB from 0 to 1."""

    def __init__(self) -> None:
        super().__init__(non_blocking=True)

    def forward(self, data: dict, training: bool = False) -> dict:
        given, data = data.get("data_samples"), self.cast_data(data)
        if isinstance(given, dict) and self.device.type != "cpu":
            # As an array, since a launcher's wrapper moves every tensor to the GPU.
            data["data_samples"]["on_host"] = given["bboxes_labels"].numpy(force=True)
        images = data["inputs"] if isinstance(data["inputs"], Tensor) else torch.stack(data["inputs"])
        images = torch.stack(images.unbind(1)[::-1], -1).permute(0, 3, 1, 2)
        dtype = working_dtype(torch.empty(0, device=images.device))
        return {"inputs": images.to(dtype).div_(255), "data_samples": data.get("data_samples")}


@MODELS.register_module()
class PedestrianYOLO(SingleStageDetector):
    """Backbone, neck, an optional fusion stage, and head.

    Each part is given the channels of the one before it, and the head its strides and class count, so a
    config changes one part without touching the others. ``switches`` is explained in ``apply_switches``.
    """

    recording: Recording | None = None  # set for the time of training on a GPU

    def __init__(
        self,
        backbone: dict,
        neck: dict,
        bbox_head: dict,
        fusion: dict | None = None,
        num_classes: int | None = None,
        class_width: int | None = None,
        switches: dict | None = None,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        # The parent's constructor would build the parts before their channels are known.
        super(SingleStageDetector, self).__init__(data_preprocessor or BatchPreprocessor(), init_cfg)
        given = {"backbone": backbone, "neck": neck, "fusion": fusion, "head": bbox_head, "train": train_cfg}
        parts = apply_switches(given, switches or {})

        self.backbone = MODELS.build(parts["backbone"])
        levels = _probe(self.backbone, torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
        for name in "neck", "fusion":
            cfg = parts.get(name)
            stage = MODELS.build({"in_channels": _channels(levels, cfg), **cfg}) if cfg else nn.Identity()
            self.add_module(name, stage)
            levels = _probe(stage, levels)

        given_module = parts["head"].get("head_module", {})
        head_module = {
            "type": "V8HeadModule",
            "num_classes": num_classes or 1,
            "in_channels": _channels(levels, given_module),
            "featmap_strides": [PROBE_SIZE // x.shape[-1] for x in levels],
            **({"class_width": class_width} if class_width else {}),
            **given_module,
        }
        self.bbox_head = MODELS.build(
            {
                **parts["head"],
                "head_module": head_module,
                "train_cfg": parts.get("train"),
                "test_cfg": test_cfg,
            }
        )

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.fusion(self.neck(self.backbone(batch_inputs)))

    def raw(self, images: Tensor) -> tuple[tuple[Tensor, Tensor], Grid]:
        """The head's outputs and their cells: the part of a step whose shapes the people do not change."""
        levels = self.extract_feat(images)
        return self.bbox_head(levels), self.bbox_head.grid(levels)

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict) -> dict[str, Tensor]:
        if self.recording is None or not self.recording.fits(batch_inputs):
            return super().loss(batch_inputs, batch_data_samples)
        return self.bbox_head.loss_of(*self.recording(batch_inputs), self.recording.grid, batch_data_samples)

    def candidates(self, images: Tensor) -> tuple[Tensor, ...]:
        """Every cell's xyxy box (batch, cells, 4) and scores (batch, cells, classes), before thresholds.

        ``CrowdHead`` adds their crowding (batch, cells, 1). ``images`` are RGB from 0 to 1.
        A model with this method can be exported.
        """
        return self.bbox_head.candidates(self.extract_feat(images))


def _channels(levels: Sequence[Tensor], cfg: dict) -> list[int]:
    """MMYOLO's parts take their channels as they would be before ``widen_factor``."""
    return [int(x.shape[1] / cfg.get("widen_factor", 1)) for x in levels]


@torch.no_grad()
def _probe(part: nn.Module, inputs: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    part.eval()
    outputs = part(inputs)
    part.train()
    return outputs
