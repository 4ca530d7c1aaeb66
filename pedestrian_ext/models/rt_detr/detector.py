"""RT-DETR on the harness's letterboxed batches."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from mmyolo.registry import MODELS
from torch import Tensor

from pedestrian_ext.data.loading.augment import GREY
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.detector import BatchPreprocessor
from pedestrian_ext.models.heads.assigner import Targets
from pedestrian_ext.models.heads.detections import TestConfig, in_original_pixels
from pedestrian_ext.precision import full_precision


@MODELS.register_module()
class RTDETR(BaseDetector):
    """Backbone, hybrid encoder and decoder. There is no NMS. A batch is as for ``TaskAlignedHead``."""

    def __init__(
        self,
        backbone: dict,
        neck: dict,
        decoder: dict,
        criterion: dict,
        num_classes: int | None = None,
        test_cfg: dict | None = None,
    ) -> None:
        super().__init__(BatchPreprocessor())
        if unused := sorted((test_cfg or {}).keys() - {"score_thr", "max_per_img"}):
            raise InputError(
                f"RT-DETR has no NMS, so model.test_cfg.{unused[0]} would do nothing. Remove it."
            )
        self.test_cfg = TestConfig(**(test_cfg or {}))
        self.backbone = MODELS.build(backbone)
        self.neck = MODELS.build({"in_channels": self.backbone.out_channels, **neck})
        self.decoder = MODELS.build({"num_classes": num_classes or 1, **decoder})
        self.criterion = MODELS.build(criterion)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.neck(self.backbone(batch_inputs))

    def _forward(self, batch_inputs: Tensor, batch_data_samples: None = None) -> tuple[Tensor, Tensor]:
        """The last layer's class logits (batch, queries, classes), and centres and sizes from 0 to 1."""
        guesses = self.decoder(self.extract_feat(batch_inputs)).free
        return guesses.logits[-1], guesses.boxes[-1]

    def loss(self, batch_inputs: Tensor, batch_data_samples: dict) -> dict[str, Tensor]:
        height, width = batch_inputs.shape[2:]
        people = batch_data_samples["bboxes_labels"]
        targets, regions = (
            Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:] / rows.new_tensor([width, height] * 2))
            for rows in (people, batch_data_samples.get("ignored_labels", people[:0]))
        )
        decoded = self.decoder(self.extract_feat(batch_inputs), targets)
        with full_precision(batch_inputs):
            return self.criterion(decoded, targets, regions)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: Sequence[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        # Anchors and boxes are shares of the input, so the model must see the square that it trained on.
        height, width = batch_inputs.shape[2:]
        side = max(height, width)
        left, top = (side - width) // 2, (side - height) // 2
        square = F.pad(batch_inputs, (left, side - width - left, top, side - height - top), value=GREY / 255)
        logits, boxes = self._forward(square)
        boxes = bbox_cxcywh_to_xyxy(boxes) * side - boxes.new_tensor([left, top] * 2)
        results = []
        for scores, corners, sample in zip(logits.sigmoid(), boxes, batch_data_samples, strict=True):
            queries, labels = (scores > self.test_cfg.score_thr).nonzero().T
            scores, order = scores[queries, labels].topk(min(self.test_cfg.max_per_img, len(queries)))
            corners = corners[queries[order]]
            corners = in_original_pixels(corners, sample.metainfo) if rescale else corners
            results.append(InstanceData(bboxes=corners, scores=scores, labels=labels[order]))
        return self.add_pred_to_datasample(batch_data_samples, results)
