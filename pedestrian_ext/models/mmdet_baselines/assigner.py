"""mmdet's assignment by IoU, for crowds and with ignore regions."""

from collections.abc import Iterator
from typing import Any

import torch
from mmdet.models.task_modules.assigners import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

PAIRS = 2**22  # of boxes, compared at a time
BACKGROUND, NO_LOSS = 0, -1  # mmdet's codes. A target is its index plus one.


def _in_chunks(rows: Tensor, others: Tensor) -> Iterator[Tensor]:
    return iter(rows.split(max(PAIRS // len(others), 1)) if len(rows) and len(others) else ())


def mostly_inside(boxes: Tensor, regions: Tensor, share: float) -> Tensor:
    """Whether more than this share of each box lies in one of the regions."""
    inside = torch.zeros(len(boxes), dtype=torch.bool, device=boxes.device)
    for chunk in _in_chunks(regions, boxes):
        inside |= bbox_overlaps(boxes, chunk, "iof").amax(1) > share
    return inside


@TASK_UTILS.register_module()
class CrowdIoUAssigner(MaxIoUAssigner):
    """``MaxIoUAssigner`` without its matrix of all targets by all anchors.

    An ignore region spares only what would be background. mmdet's own also takes positives away from a person
    who stands in front of it, and forgets it in an image without people.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **_: Any,
    ) -> AssignResult:
        priors, labels = pred_instances.priors, gt_instances.labels
        best = priors.new_zeros(len(priors))
        owners, claimed, done = labels.new_zeros(len(priors)), labels.new_zeros(len(priors)), 0
        for chunk in _in_chunks(gt_instances.bboxes, priors):
            overlaps = self.iou_calculator(chunk, priors)
            top, rows = overlaps.max(0)
            owners, best = torch.where(top > best, done + rows + 1, owners), best.maximum(top)
            if self.match_low_quality:  # Each target claims its best anchors, and the last claim holds.
                rows, columns = self._claims(overlaps)
                claimed.scatter_reduce_(0, columns, done + rows + 1, "amax")
            done += len(chunk)

        background = best < self.neg_iou_thr
        if gt_instances_ignore is not None and self.ignore_iof_thr > 0:
            background &= ~mostly_inside(priors, gt_instances_ignore.bboxes, self.ignore_iof_thr)
        assigned = torch.where(best >= self.pos_iou_thr, owners, torch.where(background, BACKGROUND, NO_LOSS))
        assigned = torch.where(claimed > 0, claimed, assigned)
        return AssignResult(len(labels), assigned, best, _with_none(labels)[assigned.clamp(min=0)])

    def _claims(self, overlaps: Tensor) -> tuple[Tensor, Tensor]:
        top, columns = overlaps.max(1)
        close_enough = top >= self.min_pos_iou
        if self.gt_max_assign_all:
            return ((overlaps == top[:, None]) & close_enough[:, None]).nonzero(as_tuple=True)
        return close_enough.nonzero()[:, 0], columns[close_enough]


def _with_none(labels: Tensor) -> Tensor:
    return torch.cat([labels.new_full((1,), -1), labels])
