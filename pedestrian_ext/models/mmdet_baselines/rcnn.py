"""mmdet's Faster R-CNN and Mask R-CNN in the harness."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.roi_heads import FCNMaskHead
from mmdet.models.task_modules.samplers import SamplingResult
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn

from pedestrian_ext.data.loading.masks import MASK_SIDE
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.mmdet_baselines.adapter import Adapter, give_float32
from pedestrian_ext.precision import full_precision, widened


@MODELS.register_module()
class PedestrianRCNN(Adapter, TwoStageDetector):
    """A mask head only trains. Predicting gives boxes, so it does not run that head.

    Args:
        test_proposals: mmdet's ``test_cfg.rpn``.
    """

    def __init__(self, test_proposals: dict, **kwargs: Any) -> None:
        if unused := sorted({"nms_pre", "multi_label"} & set(kwargs.get("test_cfg") or ())):
            raise InputError(f"An R-CNN has no model.test_cfg.{unused[0]}. See model.test_proposals instead.")
        self.test_proposals = test_proposals
        super().__init__(**kwargs)
        rois = self.roi_head
        self._prepare_softmax(rois.bbox_head.fc_cls, rois.bbox_head.num_classes)
        for last in self.rpn_head, rois.bbox_head.fc_reg:
            last.register_forward_hook(give_float32)
        rois.bbox_roi_extractor.register_forward_pre_hook(_pool_in_float32)

    def _test_cfg(self) -> ConfigDict:
        return ConfigDict(rpn=self.test_proposals, rcnn=vars(self.keep))

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict[str, Tensor]:
        losses = super().loss(batch_inputs, batch_data_samples)
        if "loss_cls" not in losses:  # Every proposal was ignored. Other processes still await a gradient.
            layer = self.roi_head.bbox_head.fc_cls
            losses["loss_cls"] = 0 * (layer.weight.sum() + layer.bias.sum())
        return losses

    def _detect(self, images: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        levels = self.extract_feat(images)
        proposals = self.rpn_head.predict(levels, samples)
        return self.roi_head.predict_bbox(
            levels, [x.metainfo for x in samples], proposals, self.test_cfg.rcnn
        )

    def _forward(self, batch_inputs: Tensor, batch_data_samples: None = None) -> tuple:
        """For counting: the work of predicting with as many proposals as are allowed."""
        levels = self.extract_feat(batch_inputs)
        boxes = batch_inputs.new_tensor([0, 0, 0, 8, 8]).repeat(self.test_cfg.rpn.max_per_img, 1)
        return self.rpn_head(levels), self.roi_head._bbox_forward(levels, boxes)


def _pool_in_float32(_extractor: nn.Module, inputs: tuple) -> tuple:
    """mmdet would round the boxes to the format of the features."""
    return [widened(level) for level in inputs[0]], *inputs[1:]


@MODELS.register_module()
class PedestrianMaskRCNN(PedestrianRCNN):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.roi_head.mask_head.register_forward_hook(give_float32)
        self.roi_head.mask_roi_extractor.register_forward_pre_hook(_pool_in_float32)


@MODELS.register_module()
class BoxRelativeMaskHead(FCNMaskHead):
    """Takes each person's mask as a small bitmap over the box, where mmdet wants one over the image.

    Without ``masks``, the box is the mask.
    """

    def init_weights(self) -> None:
        super().init_weights()
        # mmdet's spread grows as classes get fewer. With one, the logits are so large that training diverges.
        nn.init.normal_(self.conv_logits.weight, std=0.001)

    def get_targets(
        self,
        sampling_results: list[SamplingResult],
        batch_gt_instances: list[InstanceData],
        rcnn_train_cfg: Any,
    ) -> Tensor:
        targets, side = [], rcnn_train_cfg.mask_size
        for sampled, people in zip(sampling_results, batch_gt_instances, strict=True):
            rois, boxes = sampled.pos_priors.view(-1, 2, 2), sampled.pos_gt_bboxes.view(-1, 2, 2)
            if "masks" in people:
                masks = people.masks[sampled.pos_assigned_gt_inds].float()
            else:
                masks = rois.new_ones(len(rois), MASK_SIDE, MASK_SIDE)
            # The centres of the target's pixels, where the person's box spans -1 to 1.
            corners = 2 * (rois - boxes[:, :1]) / (boxes[:, 1:] - boxes[:, :1]) - 1
            steps = (torch.arange(side, device=rois.device) + 0.5) / side
            xs, ys = corners[:, 0, :, None].lerp(corners[:, 1, :, None], steps).unbind(1)
            grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), -1)
            with full_precision(masks):
                targets.append(F.grid_sample(masks[:, None], grid, align_corners=False)[:, 0] >= 0.5)
        return torch.cat(targets).float()
