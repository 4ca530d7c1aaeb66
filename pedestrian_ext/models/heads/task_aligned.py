"""The head that every YOLOv8-like model shares: its loss and its detections."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmdet.utils import reduce_mean
from mmengine.dist import get_world_size
from mmengine.structures import InstanceData
from mmyolo.models.task_modules import BatchTaskAlignedAssigner
from mmyolo.registry import MODELS, TASK_UTILS
from torch import Tensor, nn

from pedestrian_ext.models.heads.assigner import Assignment, Targets, TaskAlignedAssigner
from pedestrian_ext.models.heads.branches import expected_sides
from pedestrian_ext.models.heads.detections import TestConfig, detections, in_original_pixels
from pedestrian_ext.models.heads.grid import Grid
from pedestrian_ext.precision import full_precision


@MODELS.register_module()
class TaskAlignedHead(nn.Module):
    """YOLOv8's loss, with ignore regions, at a cost that hardly grows with the crowd.

    A batch is ``dict(bboxes_labels=..., ignored_labels=...)``. Both have MMYOLO's rows of image, label and
    xyxy box, and the second may be absent. A cell inside an ignore region of a class has no loss for that
    class, unless it is assigned to a target.

    On a GPU, a copy of the first as ``on_host`` saves waiting for it.
    """

    def __init__(
        self,
        head_module: dict,
        loss_bbox: dict | None = None,
        box_weight: float = 7.5,
        cls_weight: float = 0.5,
        dfl_weight: float = 1.5,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
    ) -> None:
        super().__init__()
        self.head_module = MODELS.build(head_module)
        self.num_classes = self.head_module.num_classes
        # The weight is the head's, so that it outlasts a switch of the loss.
        self.loss_bbox = MODELS.build(
            {"type": "CompleteIoULoss", "loss_weight": box_weight, **(loss_bbox or {})}
        )
        self.cls_weight, self.dfl_weight = cls_weight, dfl_weight
        assigner = TASK_UTILS.build(train_cfg["assigner"]) if train_cfg else TaskAlignedAssigner()
        if isinstance(assigner, BatchTaskAlignedAssigner) and assigner.use_ciou:  # as in a stock config
            assigner = TaskAlignedAssigner(assigner.topk, assigner.alpha, assigner.beta, assigner.eps)
        self.assigner = assigner
        self.test_cfg = TestConfig(**(test_cfg or {}))
        self._grid: Grid | None = None

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Class logits (batch, cells, classes) and box distributions (batch, cells, 4, bins)."""
        classes, distributions = self.head_module.logits(levels)
        return torch.cat([x.flatten(2).mT for x in classes], 1), torch.cat(distributions, 1)

    def grid(self, levels: Sequence[Tensor]) -> Grid:
        shapes, device = [tuple(x.shape[2:]) for x in levels], levels[0].device
        if self._grid is None or self._grid.shapes != shapes or self._grid.centres.device != device:
            self._grid = Grid(shapes, self.head_module.featmap_strides, device)
        return self._grid

    def loss(self, levels: Sequence[Tensor], batch: dict) -> dict[str, Tensor]:
        logits, distributions = self(levels)
        return self.loss_of(logits, distributions, self.grid(levels), batch)

    def loss_of(self, logits: Tensor, distributions: Tensor, grid: Grid, batch: dict) -> dict[str, Tensor]:
        with full_precision(logits):
            return self._losses(logits, distributions, grid, batch)

    def _losses(self, logits: Tensor, distributions: Tensor, grid: Grid, batch: dict) -> dict[str, Tensor]:
        images = len(logits)
        outputs, distributions = logits.flatten(0, 1).float(), distributions.flatten(0, 1)
        logits = outputs[:, : self.num_classes]
        targets = _targets(batch["bboxes_labels"])
        on_host = batch.get("on_host", None if logits.is_cpu else batch["bboxes_labels"])
        known = None if on_host is None else _targets(torch.as_tensor(on_host, device="cpu"))
        positives: Assignment = self.assigner(logits.detach(), distributions.detach(), grid, targets, known)
        cells, scores = positives.cells, positives.scores

        def among_positives(indices: Tensor, size: int) -> Tensor:
            return indices.new_zeros(size).index_add_(0, indices, positives.real.long()) > 0

        aim = torch.zeros_like(logits)
        aim.view(-1).index_add_(0, cells * self.num_classes + targets.labels[positives.targets], scores)
        counted = None
        if len(batch.get("ignored_labels", ())):
            counted = ~grid.ignored(batch["ignored_labels"], images, self.num_classes).flatten(0, 1)
            counted = counted | among_positives(cells, len(logits))[:, None]
        loss_cls = F.binary_cross_entropy_with_logits(logits, aim, counted, reduction="sum")

        sides, boxes = distributions.index_select(0, cells).float(), targets.boxes[positives.targets]
        centres, strides = grid.centres[cells % len(grid)], grid.strides[cells % len(grid)]
        predicted = grid.boxes(cells, expected_sides(sides))
        loss_bbox = self.loss_bbox(predicted / strides, boxes / strides, scores, reduction_override="sum")
        distances = torch.cat([centres - boxes[:, :2], boxes[:, 2:] - centres], 1) / strides
        loss_dfl = (_distribution_focal_loss(sides, distances).mean(1) * scores).sum()

        # Summed over the images, as the recipe's learning rate assumes. Processes share one normaliser and
        # then average their gradients, so together they equal one process with all their images.
        processes = get_world_size()
        scale = images * processes / reduce_mean(scores.sum()).clamp(min=1 / processes)
        others = self._other_losses(outputs, positives, targets, known or targets)
        assigned = among_positives(positives.targets, len(targets.labels))
        return {
            "loss_cls": self.cls_weight * loss_cls * scale,
            "loss_bbox": loss_bbox * scale,
            "loss_dfl": self.dfl_weight * loss_dfl * scale,
            **{name: loss * scale for name, loss in others.items()},
            "unassigned": (~assigned).sum() / max(len(assigned), 1),
        }

    def _other_losses(
        self, logits: Tensor, positives: Assignment, targets: Targets, known: Targets
    ) -> dict[str, Tensor]:
        """For a subclass whose ``forward`` puts further logits after those of the classes."""
        return {}

    def candidates(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        logits, distributions = self(levels)
        grid = self.grid(levels)
        reach = expected_sides(distributions) * grid.strides
        boxes = torch.cat([grid.centres - reach[..., :2], grid.centres + reach[..., 2:]], -1)
        return boxes, logits.float().sigmoid()

    def predict(
        self, levels: Sequence[Tensor], samples: Sequence[DetDataSample], rescale: bool = True
    ) -> list[InstanceData]:
        grid = self.grid(levels)

        def detect(logits: Tensor, distributions: Tensor, sample: DetDataSample) -> InstanceData:
            def boxes_of(cells: Tensor) -> Tensor:
                return grid.boxes(cells, expected_sides(distributions[cells]))

            with full_precision(logits):
                found = self._detections(logits.float().sigmoid(), boxes_of)
            if rescale:
                found.bboxes = in_original_pixels(found.bboxes, sample.metainfo)
            return found

        return [detect(*image) for image in zip(*self(levels), samples, strict=True)]

    def _detections(self, scores: Tensor, boxes_of: Callable[[Tensor], Tensor]) -> InstanceData:
        return detections(scores, boxes_of, self.test_cfg)


def _targets(rows: Tensor) -> Targets:
    return Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:].float())


def _distribution_focal_loss(distributions: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy with the two bins on either side of each distance (Li et al., 2020)."""
    distances = distances.clamp(0, distributions.shape[-1] - 1.01).unsqueeze(-1)
    below = distances.long()
    log_shares = distributions.log_softmax(-1)
    return -log_shares.gather(-1, below).lerp(log_shares.gather(-1, below + 1), distances - below).squeeze(-1)
