"""Box losses. Boxes are xyxy along the last dimension, and the others broadcast."""

import math

import torch
from mmdet.models.losses.utils import weight_reduce_loss
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.precision import widened

EPS = 1e-7


class _Pair:
    """The geometry of two boxes that every IoU variant starts from."""

    def __init__(self, first: Tensor, second: Tensor) -> None:
        ax1, ay1, ax2, ay2 = first.unbind(-1)
        bx1, by1, bx2, by2 = second.unbind(-1)
        self.w1, self.h1, self.w2, self.h2 = ax2 - ax1, ay2 - ay1, bx2 - bx1, by2 - by1
        across = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
        down = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
        shared = across.clamp(min=0) * down.clamp(min=0)
        self.iou = shared / (self.w1 * self.h1 + (self.w2 * self.h2 + EPS) - shared)
        self.hull_w, self.hull_h = self.w1 + self.w2 - across, self.h1 + self.h2 - down
        self.dx, self.dy = ((bx1 + bx2) - (ax1 + ax2)) / 2, ((by1 + by2) - (ay1 + ay2)) / 2


def plain_iou(first: Tensor, second: Tensor) -> Tensor:
    return _Pair(first, second).iou


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU (Zheng et al., 2020), held to -1 and above as in MMYOLO."""
    pair = _Pair(first, second)
    distance = (pair.dx.square() + pair.dy.square()) / (pair.hull_w.square() + pair.hull_h.square() + EPS)
    angle = torch.atan(pair.w2 / (pair.h2 + EPS)) - torch.atan(pair.w1 / (pair.h1 + EPS))
    aspect = angle.square() * (4 / math.pi**2)
    trade_off = (aspect / (aspect - pair.iou + (1 + EPS)).clamp(min=EPS)).detach()
    return (pair.iou - distance - trade_off * aspect).clamp(min=-1)


def scylla_iou(first: Tensor, second: Tensor) -> Tensor:
    """SIoU (Gevorgyan, 2022). The angle cost, sin 2a, is written without an arcsine or a branch."""
    pair = _Pair(first, second)
    angle = 2 * (pair.dx * pair.dy).abs() / (pair.dx.square() + pair.dy.square() + EPS)
    cost = torch.zeros_like(angle)
    for offset, hull, a, b in (
        (pair.dx, pair.hull_w, pair.w1, pair.w2),
        (pair.dy, pair.hull_h, pair.h1, pair.h2),
    ):
        distance = 1 - torch.exp((angle - 2) * (offset / (hull + EPS)).square())
        shape = (1 - torch.exp(-(a - b).abs() / (torch.maximum(a, b) + EPS))) ** 4
        cost = cost + distance + shape
    return pair.iou - cost / 2


@MODELS.register_module()
class CompleteIoULoss(nn.Module):
    """1 - CIoU, with a weight of shape N, Nx1 or Nx4. MMYOLO's ``YOLOv8Head`` needs ``reduction='sum'``."""

    similarity = staticmethod(complete_iou)

    def __init__(self, reduction: str = "mean", loss_weight: float = 1.0) -> None:
        super().__init__()
        self.reduction, self.loss_weight = reduction, loss_weight

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: float | Tensor | None = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        loss = 1 - self.similarity(widened(pred), widened(target))
        if weight is not None and weight.dim() > loss.dim():
            weight = weight.mean(-1)
        return self.loss_weight * weight_reduce_loss(
            loss, weight, reduction_override or self.reduction, avg_factor
        )


@MODELS.register_module()
class SIoULoss(CompleteIoULoss):
    """1 - SIoU. It takes precedence over mmdet's loss of this name, whose default rewards distance."""

    similarity = staticmethod(scylla_iou)
