"""mmdet's SSD in the harness."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from pedestrian_ext.models.heads.detections import detections
from pedestrian_ext.models.mmdet_baselines.adapter import Adapter, give_float32


@MODELS.register_module()
class PedestrianSSD(Adapter, SingleStageDetector):
    """Takes an input of any size. The anchors keep the sizes in pixels that they have at 512."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        head = self.bbox_head
        for classes, boxes in zip(head.cls_convs, head.reg_convs, strict=True):
            self._prepare_softmax(classes[-1], head.num_classes)
            boxes.register_forward_hook(give_float32)
        for level in self.neck.extra_layers:
            level[-1].conv.register_forward_pre_hook(_pad_small_map)

    def _detect(self, images: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        head = self.bbox_head
        logits, deltas = head(self.extract_feat(images))
        sizes = [level.shape[2:] for level in logits]
        anchors = torch.cat(head.prior_generator.grid_priors(sizes, device=images.device))

        def rows(levels: list[Tensor], width: int) -> Tensor:
            return torch.cat([x.permute(0, 2, 3, 1).reshape(len(x), -1, width) for x in levels], 1)

        def detect(scores: Tensor, moves: Tensor) -> InstanceData:
            boxes = head.bbox_coder.decode(anchors, moves, max_shape=images.shape[2:])
            return detections(scores, boxes.__getitem__, self.keep)

        scores = rows(logits, head.cls_out_channels).softmax(-1)[..., :-1]
        return list(map(detect, scores, rows(deltas, 4), strict=True))


def _pad_small_map(conv: Any, inputs: tuple[Tensor]) -> Tensor:
    """At 256 px or less, the last map is smaller than its 4x4 kernel. At 128 or less, a strided layer gets
    a map of one column, for which oneDNN's bf16 gradient holds garbage. Zeros leave its output as it is."""
    least = max(conv.kernel_size[0] - 2 * conv.padding[0], conv.stride[0])
    height, width = (max(least - side, 0) for side in inputs[0].shape[2:])
    return F.pad(inputs[0], (0, width, 0, height)) if height or width else inputs[0]
