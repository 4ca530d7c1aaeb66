"""RT-DETR's loss: Hungarian matching, then varifocal, L1 and GIoU losses at every stage."""

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmdet.utils import reduce_mean
from mmengine.dist import get_world_size
from mmyolo.registry import MODELS
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from pedestrian_ext.data.annotations import ANY_CLASS
from pedestrian_ext.models.heads.assigner import Targets
from pedestrian_ext.models.rt_detr.decoder import Decoded, Guesses
from pedestrian_ext.models.rt_detr.denoising import Pairs

MATCH_CLASS, MATCH_L1, MATCH_GIOU = 2.0, 5.0, 2.0
FOCAL_ALPHA, VARIFOCAL_ALPHA, GAMMA = 0.25, 0.75, 2.0


@torch.no_grad()
def match(guesses: Guesses, targets: Targets) -> Pairs:
    """The cheapest one-to-one pairs, as (stages, pairs). Targets beyond the number of queries get none.

    One image at a time, since costs across the batch would grow with the square of its size.
    """
    stages, batch = guesses.logits.shape[:2]
    found = [targets.images.new_empty(2, stages, 0)]
    for image in range(batch):
        rows = (targets.images == image).nonzero()[:, 0]
        if len(rows):
            costs = _costs(guesses.logits[:, image], guesses.boxes[:, image], targets, rows)
            # A NaN passes here, so that the training loop can report the loss that it makes.
            solved = [linear_sum_assignment(cost) for cost in costs.nan_to_num_(0, 0, 0).cpu().numpy()]
            queries, columns = torch.from_numpy(np.stack(solved, 1)).to(rows.device)
            found.append(torch.stack([queries, rows[columns]]))
    return Pairs(*torch.cat(found, 2))


def _costs(logits: Tensor, boxes: Tensor, targets: Targets, rows: Tensor) -> Tensor:
    """(stages, queries, rows)"""
    scores, wanted = logits.sigmoid(), targets.boxes[rows].expand(len(boxes), -1, -1)
    as_target = FOCAL_ALPHA * (1 - scores) ** GAMMA * F.softplus(-logits)
    as_background = (1 - FOCAL_ALPHA) * scores**GAMMA * F.softplus(logits)
    return (
        MATCH_CLASS * (as_target - as_background)[..., targets.labels[rows]]
        + MATCH_L1 * torch.cdist(boxes, bbox_xyxy_to_cxcywh(wanted), p=1)
        - MATCH_GIOU * bbox_overlaps(bbox_cxcywh_to_xyxy(boxes), wanted, "giou")
    )


@torch.no_grad()
def ignored(guesses: Guesses, regions: Targets) -> Tensor:
    """Like the logits: whether over half of a query's box is in one region of that class or of any class."""
    inside = torch.zeros_like(guesses.logits, dtype=torch.bool)
    classes = torch.arange(inside.shape[-1], device=inside.device)
    for image in regions.images.unique().tolist():
        own = regions.images == image
        boxes, labels = bbox_cxcywh_to_xyxy(guesses.boxes[:, image]), regions.labels[own, None]
        covers = bbox_overlaps(boxes.flatten(0, 1), regions.boxes[own], "iof", eps=1e-12) > 0.5
        applies = (labels == classes) | (labels == ANY_CLASS)
        inside[:, image] = (covers.float() @ applies.float()).view_as(inside[:, image]) > 0
    return inside


@MODELS.register_module()
class RTDETRLoss(nn.Module):
    """Targets and regions have xyxy boxes from 0 to 1. An unpaired query in a region has no loss."""

    def __init__(self, cls_weight: float = 1.0, l1_weight: float = 5.0, giou_weight: float = 2.0) -> None:
        super().__init__()
        self.cls_weight, self.l1_weight, self.giou_weight = cls_weight, l1_weight, giou_weight

    def forward(self, decoded: Decoded, targets: Targets, regions: Targets) -> dict[str, Tensor]:
        pairs, people = match(decoded.free, targets), len(targets.labels)
        losses = self.of_pairs(decoded.free, pairs, targets, regions)
        if decoded.noisy_pairs is not None:
            noisy = self.of_pairs(decoded.noisy, decoded.noisy_pairs, targets, regions)
            losses["loss_denoising"] = torch.stack(list(noisy.values())).sum()
        unassigned = (people - pairs.queries.shape[1]) / max(people, 1)
        return {**losses, "unassigned": targets.boxes.new_tensor(unassigned)}

    def of_pairs(
        self, guesses: Guesses, pairs: Pairs, targets: Targets, regions: Targets
    ) -> dict[str, Tensor]:
        """The losses of all stages together. ``pairs`` are each stage's own, or the same for all."""
        logits = guesses.logits
        stages = torch.arange(len(logits), device=logits.device)[:, None]
        stages, queries, rows = (x.flatten() for x in torch.broadcast_tensors(stages, *pairs))
        paired = stages, targets.images[rows], queries
        boxes, wanted = guesses.boxes[paired], targets.boxes[rows]
        corners = bbox_cxcywh_to_xyxy(boxes)

        aim = torch.zeros_like(logits)
        counted = ~ignored(guesses, regions)
        counted[paired] = True
        weights = VARIFOCAL_ALPHA * logits.detach().sigmoid() ** GAMMA * counted
        positives = (*paired, targets.labels[rows])
        aim[positives] = weights[positives] = bbox_overlaps(corners.detach(), wanted, is_aligned=True)

        # The mean over pairs, times the images: the wrapper sums batches. See TaskAlignedHead for processes.
        processes = get_world_size()
        count = reduce_mean(logits.new_tensor(pairs.queries.shape[-1])).clamp(min=1 / processes)
        scale = logits.shape[1] * processes / count
        classes = F.binary_cross_entropy_with_logits(logits, aim, weights, reduction="sum")
        distance = (boxes - bbox_xyxy_to_cxcywh(wanted)).abs().sum()
        misfit = (1 - bbox_overlaps(corners, wanted, "giou", is_aligned=True)).sum()
        return {
            "loss_cls": self.cls_weight * classes * scale,
            "loss_l1": self.l1_weight * distance * scale,
            "loss_giou": self.giou_weight * misfit * scale,
        }
