"""MMYOLO's networks and losses on our batches, with our ignore regions and our choice of detections."""

import contextlib
import functools
import io
from collections.abc import Sequence

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.structures import DetDataSample
from mmengine.dist import get_world_size
from mmyolo.models.dense_heads import RTMDetHead, YOLOv6Head
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.compat.plain import with_a_class
from pedestrian_ext.models.heads.detections import TestConfig, detections, in_original_pixels
from pedestrian_ext.models.heads.grid import Grid
from pedestrian_ext.precision import full_precision, widened

_grid = functools.lru_cache(1)(Grid)


@MODELS.register_module()
class MMYOLODetector(SingleStageDetector):
    """A one-stage detector of MMYOLO's parts, with its weight names: YOLOv5, YOLOv6, YOLOv7 or RTMDet.

    Args:
        bgr_mean, bgr_std: For a network that takes normalised BGR, rather than RGB from 0 to 1.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        backbone: dict,
        neck: dict,
        bbox_head: dict,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        bgr_mean: Sequence[float] | None = None,
        bgr_std: Sequence[float] | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        head, train = with_a_class(bbox_head), train_cfg and with_a_class(train_cfg)
        with contextlib.redirect_stdout(io.StringIO()):  # YOLOv5's head prints a remark on a single class.
            super().__init__(backbone, neck, head, train, None, {"type": "BatchPreprocessor"}, init_cfg)
        self.test_cfg = TestConfig(**(test_cfg or {}))
        for name, values in ("mean", bgr_mean), ("std", bgr_std):
            scaled = None if values is None else torch.tensor(values).view(3, 1, 1) / 255
            self.register_buffer(name, scaled, persistent=False)

    def init_weights(self) -> None:
        super().init_weights()
        # RTMDet weighs a box's loss by its IoU. From MMYOLO's empty boxes, a small dataset may never start.
        if isinstance(self.bbox_head, RTMDetHead) and not self.init_cfg:
            for conv in self.bbox_head.head_module.rtm_reg:
                nn.init.ones_(conv.bias)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        if self.mean is not None and self.std is not None:
            batch_inputs = (batch_inputs.flip(1) - self.mean) / self.std
        return super().extract_feat(batch_inputs)

    def _maps(self, images: Tensor) -> list[list[Tensor]]:
        """In float32, for each level: class logits, box outputs, and objectness if the head has it."""
        return [[widened(level) for level in kind] for kind in self.bbox_head(self.extract_feat(images))]

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict) -> dict[str, Tensor]:
        maps, head = self._maps(batch_inputs), self.bbox_head
        with full_precision(batch_inputs):
            if head.loss_obj and head.num_classes == 1:
                # MMYOLO has no class loss here, yet a detection's score is class times objectness. So the
                # product is what trains, or a class score from COCO would drift as the features change.
                maps[2] = [_logit_of_product(*pair) for pair in zip(maps[0], maps[2], strict=True)]
            if len(regions := batch_data_samples.get("ignored_labels", ())):
                self._spare(maps, regions)
            metas = [{"batch_input_shape": batch_inputs.shape[2:]}] * len(batch_inputs)
            rows = batch_data_samples["bboxes_labels"].clone()  # YOLOv5's head overwrites them.
            losses = head.loss_by_feat(*maps, rows, metas)
        weights = self._loss_weights(*batch_inputs.shape)
        return {name: loss.sum() * weights.get(name, 1) for name, loss in losses.items()}

    def _loss_weights(self, images: int, _colours: int, height: int, width: int) -> dict[str, float]:
        """What makes each loss a sum over images, and what MMYOLO's configs work out from their settings."""
        if isinstance(self.bbox_head, RTMDetHead):
            return dict.fromkeys(("loss_cls", "loss_bbox"), images * get_world_size())
        if isinstance(self.bbox_head, YOLOv6Head):  # Its rate is set for a mean over 32 images.
            return dict.fromkeys(("loss_cls", "loss_bbox"), images / 32)
        return {"loss_cls": self.bbox_head.num_classes / 80, "loss_obj": height * width / 640**2}

    def _spare(self, maps: list[list[Tensor]], regions: Tensor) -> None:
        """Inside an ignore region, no score is pushed down. Acting on the gradient suits any loss."""
        head = self.bbox_head
        levels = maps[2] if head.loss_obj else maps[0]
        grid = _grid(tuple(x.shape[2:] for x in levels), tuple(head.featmap_strides), regions.device)
        inside = grid.ignored(regions, len(levels[0]), head.num_classes).mT
        if head.loss_obj:  # Objectness is the only score with a background loss, and it knows no class.
            inside = inside.any(1, keepdim=True)
        for logits, spared in zip(levels, inside.split([h * w for h, w in grid.shapes], 2), strict=True):
            if logits.requires_grad:
                spared = spared.unflatten(2, logits.shape[2:])
                logits.register_hook(lambda grad, spared=spared: grad.masked_fill(spared & (grad > 0), 0))

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As ``PedestrianYOLO.candidates``. A cell has one candidate for each of its anchors."""
        maps, head = self._maps(images), self.bbox_head

        def rows(levels: list[Tensor], width: int) -> Tensor:
            return torch.cat([x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, width) for x in levels], 1)

        priors = head.prior_generator.grid_priors([x.shape[2:] for x in maps[0]], device=images.device)
        strides = [torch.full_like(x[:, 0], s) for x, s in zip(priors, head.featmap_strides, strict=True)]
        boxes = head.bbox_coder.decode(torch.cat(priors)[None], rows(maps[1], 4), torch.cat(strides))
        # YOLOv6 and RTMDet predict distances that may be negative. Such a box is empty.
        boxes = torch.cat([boxes[..., :2], torch.maximum(boxes[..., :2], boxes[..., 2:])], -1)
        scores = rows(maps[0], head.num_classes).sigmoid()
        return boxes, scores * rows(maps[2], 1).sigmoid() if head.loss_obj else scores

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample], rescale: bool = True
    ) -> Sequence[DetDataSample]:
        for boxes, scores, sample in zip(*self.candidates(batch_inputs), batch_data_samples, strict=True):
            sample.pred_instances = found = detections(scores, boxes.__getitem__, self.test_cfg)
            if rescale:
                found.bboxes = in_original_pixels(found.bboxes, sample.metainfo)
        return batch_data_samples


def _logit_of_product(a: Tensor, b: Tensor) -> Tensor:
    return -torch.stack([-a, -b, -a - b]).logsumexp(0)
