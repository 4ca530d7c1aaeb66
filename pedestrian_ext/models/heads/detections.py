"""From a dense head's scores to one image's detections, in the same way for every model."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from mmcv.ops import batched_nms
from mmengine.structures import InstanceData
from torch import Tensor

from pedestrian_ext.suppression import faded


@dataclass
class TestConfig:
    """Which detections to keep. The names are MMYOLO's."""

    score_thr: float = 0.001
    nms_pre: int = 30000
    nms: dict = field(default_factory=lambda: {"type": "nms", "iou_threshold": 0.7})
    max_per_img: int = 1000
    multi_label: bool = True

    def __post_init__(self) -> None:
        # mmdet's -1 means no limit.
        self.nms_pre, self.max_per_img = (
            n if n >= 0 else sys.maxsize for n in (self.nms_pre, self.max_per_img)
        )
        # NMS first runs after an epoch of training, which is too late to find that its settings are wrong.
        batched_nms(torch.ones(1, 4), torch.ones(1), torch.zeros(1), self.nms)


def detections(
    scores: Tensor, boxes_of: Callable[[Tensor], Tensor], cfg: TestConfig, crowding: Tensor | None = None
) -> InstanceData:
    """``scores`` is (cells, classes). ``boxes_of`` is asked only for the cells that pass the threshold.

    With the cells' ``crowding``, ``faded`` takes the place of NMS.
    """
    passed = scores > cfg.score_thr
    if not cfg.multi_label:
        passed &= scores == scores.amax(1, keepdim=True)
    cells, labels = passed.nonzero().T
    scores, order = scores[cells, labels].topk(min(cfg.nms_pre, len(cells)))
    boxes, labels = boxes_of(cells[order]), labels[order]
    if crowding is not None:
        parts = boxes, scores, labels * (not cfg.nms.get("class_agnostic")), crowding[cells[order]]
        xyxy, given, groups, room = (x.detach().cpu().numpy() for x in parts)
        found = faded(xyxy, given, groups, room, cfg.nms["iou_threshold"], cfg.score_thr, cfg.max_per_img)
        kept, scores = (torch.from_numpy(x).to(boxes.device) for x in found)
        boxes, labels = boxes[kept], labels[kept]
    elif len(cells):
        survivors, kept = batched_nms(boxes, scores, labels, cfg.nms)
        boxes, scores, labels = survivors[:, :4], survivors[:, 4], labels[kept]
    return InstanceData(bboxes=boxes, scores=scores, labels=labels)[: cfg.max_per_img]


def in_original_pixels(boxes: Tensor, meta: dict) -> Tensor:
    top, _, left, _ = meta.get("pad_param", (0, 0, 0, 0))
    height, width = meta["ori_shape"][:2]
    shift, scale, limit = boxes.new_tensor(
        [(left, top), tuple(meta["scale_factor"]), (width, height)]
    ).repeat(1, 2)
    return ((boxes - shift) / scale).clamp(min=0).minimum(limit)
