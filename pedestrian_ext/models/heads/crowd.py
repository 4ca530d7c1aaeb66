"""A head that also says how crowded each person is, so that suppression can spare their neighbours."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from mmyolo.models.utils import make_divisible
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.assigner import Assignment, Targets, ragged
from pedestrian_ext.models.heads.branches import output_layer
from pedestrian_ext.models.heads.detections import detections
from pedestrian_ext.models.heads.task_aligned import TaskAlignedHead
from pedestrian_ext.models.losses import plain_iou
from pedestrian_ext.suppression import is_plain_nms


@MODELS.register_module()
class CrowdHead(TaskAlignedHead):
    """Each cell's last logit is its person's crowding: their largest IoU with another of the same class.

    ``suppression.faded`` takes the place of NMS, and removes a box at ``test_cfg.nms.iou_threshold``.
    """

    def __init__(self, head_module: dict, crowding_weight: float = 0.5, **kwargs: Any) -> None:
        super().__init__(head_module, **kwargs)
        if not is_plain_nms(self.test_cfg.nms):
            raise InputError(
                f"CrowdHead has its own suppression, and cannot use {dict(self.test_cfg.nms)}. "
                "Set only iou_threshold, or train with model.bbox_head.type=TaskAlignedHead and "
                "model.test_cfg.nms.iou_threshold=0.7."
            )
        self.crowding_weight = crowding_weight
        widths = (make_divisible(n, head_module.get("widen_factor", 1)) for n in head_module["in_channels"])
        self.crowding = nn.ModuleList(output_layer(width, 1, bias=-1.0) for width in widths)

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, distributions = super().forward(levels)
        crowding = [layer(x).flatten(2).mT for layer, x in zip(self.crowding, levels, strict=True)]
        return torch.cat([logits, torch.cat(crowding, 1)], 2), distributions

    def _other_losses(
        self, logits: Tensor, positives: Assignment, targets: Targets, known: Targets
    ) -> dict[str, Tensor]:
        aim = crowding_of(targets, known)[positives.targets]
        found = logits[:, -1].index_select(0, positives.cells)
        loss = F.binary_cross_entropy_with_logits(found, aim, positives.scores, reduction="sum")
        return {"loss_crowding": self.crowding_weight * loss}

    def candidates(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        boxes, scores = super().candidates(levels)
        return boxes, scores[..., :-1], scores[..., -1:]

    def _detections(self, scores: Tensor, boxes_of: Callable[[Tensor], Tensor]) -> InstanceData:
        return detections(scores[:, :-1], boxes_of, self.test_cfg, crowding=scores[:, -1])


def crowding_of(targets: Targets, known: Targets) -> Tensor:
    """Each target's largest IoU with another of its image and class. ``known`` is their copy on the host."""
    images, order = targets.images.sort(stable=True)
    first = torch.searchsorted(images, targets.images.contiguous())
    counts = torch.searchsorted(images, targets.images.contiguous(), right=True) - first
    crowding = targets.boxes.new_zeros(len(images))
    for rows, steps, _ in ragged(counts, known.images.bincount()[known.images]):
        others = order[first[rows, None] + steps]
        rivals = (others != rows[:, None]) & (targets.labels[others] == targets.labels[rows, None])
        crowding[rows] = (plain_iou(targets.boxes[rows, None], targets.boxes[others]) * rivals).amax(1)
    return crowding
