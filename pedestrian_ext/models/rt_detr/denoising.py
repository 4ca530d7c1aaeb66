"""DINO's denoising queries (Zhang et al., 2023), in a number that does not grow with the crowd."""

from typing import NamedTuple

import torch
from mmdet.models.layers import CdnQueryGenerator
from torch import Tensor

from pedestrian_ext.models.heads.assigner import Targets


class Pairs(NamedTuple):
    """The queries that should each find a target. The target's row says in which image."""

    queries: Tensor
    targets: Tensor


class NoisyQueries(NamedTuple):
    contents: Tensor  # (batch, queries, width)
    box_logits: Tensor  # (batch, queries, 4)
    group_size: int  # A group has a near and a far copy of each target, and is hidden from other queries.
    pairs: Pairs


class Denoiser(CdnQueryGenerator):
    """mmdet's noise, on at most ``count`` targets of each image, drawn afresh at every step."""

    def __init__(self, num_classes: int, width: int, count: int = 100) -> None:
        super().__init__(num_classes, width, 0, group_cfg={"num_dn_queries": count})

    def __call__(self, targets: Targets, batch: int) -> NoisyQueries:
        """The targets' boxes are xyxy from 0 to 1."""
        device = targets.boxes.device
        shuffled = torch.randperm(len(targets.images), device=device)
        images, order = targets.images[shuffled].sort(stable=True)
        places = torch.arange(len(images), device=device) - torch.searchsorted(images, images)
        kept = places < self.num_dn_queries
        rows, images, places = shuffled[order][kept], images[kept], places[kept]

        most = int(places.max()) + 1 if len(places) else 0
        groups = self.get_num_groups(most)
        contents = self.generate_dn_label_query(targets.labels[rows], groups)
        box_logits = self.generate_dn_bbox_query(targets.boxes[rows], groups)
        contents, box_logits = self.collate_dn_queries(contents, box_logits, images, batch, groups)
        near = torch.arange(groups, device=device)[:, None] * 2 * most + places
        return NoisyQueries(contents, box_logits, 2 * most, Pairs(near.flatten(), rows.repeat(groups)))


def hidden_from(noisy: NoisyQueries, others: int) -> Tensor:
    """(queries, queries), noisy ones first: True where a row's query may not attend to a column's."""
    count = noisy.contents.shape[1]
    index = torch.arange(count + others, device=noisy.contents.device)
    groups = (index // max(noisy.group_size, 1)).where(index < count, -1)
    return (groups[:, None] != groups) & (index < count)
