"""mmdet's DETR in the harness."""

from typing import Any

from mmdet.models.dense_heads import DETRHead
from mmdet.models.detectors import DETR
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor

from pedestrian_ext.models.heads.detections import detections
from pedestrian_ext.models.mmdet_baselines.adapter import Adapter, with_shapes
from pedestrian_ext.models.mmdet_baselines.assigner import mostly_inside
from pedestrian_ext.precision import full_precision, widened


@MODELS.register_module()
class PedestrianDETR(Adapter, DETR):
    """Each query gives one detection, of its likeliest class, and there is no NMS."""

    def __init__(self, test_cfg: dict | None = None, **kwargs: Any) -> None:
        super().__init__(test_cfg={"nms": None, "multi_label": False, **(test_cfg or {})}, **kwargs)
        self._prepare_softmax(self.bbox_head.fc_cls, self.bbox_head.num_classes)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: list | None = None) -> tuple[Tensor, Tensor]:
        samples = batch_data_samples or with_shapes([DetDataSample() for _ in batch_inputs], batch_inputs)
        return super()._forward(batch_inputs, samples)

    def _detect(self, images: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        states = self.forward_transformer(self.extract_feat(images), samples)["hidden_states"]
        logits, shares = self.bbox_head(states[-1])
        pairs = zip(logits.softmax(-1)[..., :-1], _in_pixels(shares, images.shape[2:]), strict=True)
        return [detections(scores, boxes.__getitem__, self.keep) for scores, boxes in pairs]


@MODELS.register_module()
class IgnoringDETRHead(DETRHead):
    """A query that is unmatched, and has more than ``ignore_iof_thr`` of its box in an ignore region, has no
    loss. The head runs in float32, since it gives whole coordinates and not small corrections."""

    def __init__(
        self, num_classes: int, bg_cls_weight: float = 0.1, ignore_iof_thr: float = 0.5, **kwargs: Any
    ) -> None:
        # mmdet weighs the background only in DETRHead itself, and not in a subclass.
        loss = {"type": "CrossEntropyLoss", "class_weight": [1.0] * num_classes + [bg_cls_weight]}
        super().__init__(num_classes, loss_cls=loss | kwargs.pop("loss_cls", {}), **kwargs)
        self.bg_cls_weight, self.ignore_iof_thr = bg_cls_weight, ignore_iof_thr

    def forward(self, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        with full_precision(hidden_states):
            return super().forward(widened(hidden_states))

    def loss(self, hidden_states: Tensor, batch_data_samples: list[DetDataSample]) -> dict[str, Tensor]:
        people = [sample.gt_instances for sample in batch_data_samples]
        metas = [x.metainfo | {"regions": x.ignored_instances.bboxes} for x in batch_data_samples]
        return self.loss_by_feat(*self(hidden_states), people, metas)

    def _get_targets_single(
        self, cls_score: Tensor, bbox_pred: Tensor, gt_instances: InstanceData, img_meta: dict
    ) -> tuple[Tensor, ...]:
        # The matcher would raise an error at a NaN. The loss keeps it, and the loop says what to do.
        logits, shares = cls_score.detach().nan_to_num(0, 0, 0), bbox_pred.detach().nan_to_num()
        labels, weights, *others, unmatched = super()._get_targets_single(
            logits, shares, gt_instances, img_meta
        )
        boxes = _in_pixels(shares[unmatched], img_meta["img_shape"])
        spared = mostly_inside(boxes, img_meta["regions"], self.ignore_iof_thr)
        return labels, weights.index_fill(0, unmatched[spared], 0), *others, unmatched[~spared]


def _in_pixels(shares: Tensor, shape: tuple[int, ...]) -> Tensor:
    return bbox_cxcywh_to_xyxy(shares) * shares.new_tensor(shape[::-1]).repeat(2)
