"""MMYOLO's dense assigners, with the same results in memory that a crowd cannot exhaust."""

import torch
from mmyolo.models.task_modules.assigners import (
    BatchATSSAssigner,
    BatchDynamicSoftLabelAssigner,
    BatchTaskAlignedAssigner,
)
from mmyolo.registry import TASK_UTILS
from torch import Tensor, nn


@TASK_UTILS.register_module()
class ImageByImage(nn.Module):
    """Gives an assigner one image at a time, without the boxes that pad it to the batch's fullest."""

    def __init__(self, assigner: dict) -> None:
        super().__init__()
        self.assigner = TASK_UTILS.build(assigner)

    def forward(self, *arguments: Tensor | list[int]) -> dict[str, Tensor]:
        """Every such assigner takes predictions and priors, and then labels, boxes and their flags."""
        *given, labels, boxes, real = arguments
        assert isinstance(labels, Tensor) and isinstance(boxes, Tensor) and isinstance(real, Tensor)
        results = []
        for image, count in enumerate(real.sum((1, 2)).long().tolist()):
            one = slice(image, image + 1)
            own = [x[one] if isinstance(x, Tensor) and x.dim() == 3 else x for x in given]
            results.append(self.assigner(*own, *(x[one, :count] for x in (labels, boxes, real))))
        # For an image without boxes, MMYOLO gives its masks and labels as floats.
        typed = results[int(real.sum((1, 2)).argmax())]
        return {key: torch.cat([result[key].to(like) for result in results]) for key, like in typed.items()}


def _marked(like: Tensor, indices: Tensor, real: Tensor) -> Tensor:
    """1 at the indices of each real box. MMYOLO sums a one-hot tensor that is topk times as large."""
    return torch.zeros_like(like).scatter_(-1, indices, real[..., :1].to(like).expand_as(indices))


@TASK_UTILS.register_module()
class LeanATSSAssigner(BatchATSSAssigner):
    def select_topk_candidates(
        self, distances: Tensor, num_level_priors: list[int], pad_bbox_flag: Tensor
    ) -> tuple[Tensor, Tensor]:
        nearest, start = [], 0
        for level in distances.split(num_level_priors, -1):
            nearest.append(start + level.topk(min(self.topk, level.shape[-1]), largest=False).indices)
            start += level.shape[-1]
        indices = torch.cat(nearest, -1)
        return _marked(distances, indices, pad_bbox_flag), indices


@TASK_UTILS.register_module()
class LeanTaskAlignedAssigner(BatchTaskAlignedAssigner):
    def select_topk_candidates(self, alignment_gt_metrics: Tensor, topk_mask: Tensor) -> Tensor:
        return _marked(alignment_gt_metrics, alignment_gt_metrics.topk(self.topk).indices, topk_mask)


@TASK_UTILS.register_module()
class LeanSoftLabelAssigner(BatchDynamicSoftLabelAssigner):
    """MMYOLO sorts every cell for every box, and then loops over the boxes."""

    def dynamic_k_matching(
        self, cost_matrix: Tensor, pairwise_ious: Tensor, pad_bbox_flag: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Costs and IoUs are (images, cells, boxes). Gives the IoUs, boxes and mask of the positives."""
        most = min(self.topk, cost_matrix.shape[1])
        wanted = pairwise_ious.topk(most, 1).values.sum(1, keepdim=True).int().clamp(min=1) * pad_bbox_flag.mT
        taken = torch.arange(most, device=wanted.device)[:, None] < wanted
        cheapest = cost_matrix.topk(most, 1, largest=False).indices
        claims = torch.zeros_like(cost_matrix, dtype=torch.uint8).scatter_(1, cheapest, taken.byte())
        counts = claims.sum(2)
        owners = torch.where(counts > 1, cost_matrix.argmin(2), claims.argmax(2))
        positive = counts > 0
        return pairwise_ious.gather(2, owners[..., None])[positive, 0], owners[positive], positive
