"""A detector that works out a box only where a score reaches the threshold.

The box branches are a quarter of YOLO11n's arithmetic, and few cells hold anyone.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pedestrian_ext.models.detector import PedestrianYOLO
from pedestrian_ext.models.heads.branches import expected_sides
from pedestrian_ext.models.heads.task_aligned import TaskAlignedHead
from pedestrian_ext.models.layers.conv import Conv


def has_plain_box_branches(model: Any) -> bool:
    """Whether a folded model finds its boxes by two 3x3 layers and a 1x1 one, as YOLOv8 does."""
    if not isinstance(model, PedestrianYOLO) or type(model.bbox_head) is not TaskAlignedHead:
        return False
    return all(
        [type(layer) for layer in branch] == [Conv, Conv, nn.Conv2d]
        and all(type(unit.bn) is nn.Identity and unit.conv.kernel_size == (3, 3) for unit in branch[:2])
        for branch in model.bbox_head.head_module.reg_preds
    )


class SparseCandidates(nn.Module):
    """The rows of one image's ``candidates`` where some class reaches the threshold. Alters ``model``."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, head = model, model.bbox_head.head_module
        levels = zip(head.reg_preds, head.featmap_strides, strict=True)
        head.reg_preds = nn.ModuleList(_SparseBranch(branch, stride) for branch, stride in levels)

    def forward(self, image: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.bbox_head.head_module
        logits, _ = head.logits(self.model.extract_feat(image))
        levels = [branch.at(x.sigmoid(), threshold) for branch, x in zip(head.reg_preds, logits, strict=True)]
        boxes, scores = zip(*levels, strict=True)
        return torch.cat(boxes), torch.cat(scores)


class _SparseBranch(nn.Module):
    """Takes a box branch's place in the head, where it only notes its input."""

    def __init__(self, branch: Any, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.first, self.second = (nn.Sequential(_on_patches(unit.conv), unit.act) for unit in branch[:2])
        self.last = _on_patches(branch[2])
        self.widths = branch[0].conv.in_channels, branch[1].conv.in_channels

    def forward(self, x: Tensor) -> Tensor:
        self.input = x
        return x.new_zeros(1, self.last.out_features, 1, 1)

    def at(self, scores: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
        """Cells are numbered in a map with a border of zeros, so that each has nine neighbours."""
        row = scores.shape[3] + 2
        taps = (torch.arange(-1, 2).view(3, 1) * row + torch.arange(-1, 2)).flatten()
        passed = (scores.amax(1, keepdim=True) >= threshold).float()
        wanted, near = (_rows(x).flatten() for x in (passed, F.max_pool2d(passed, 3, 1, 1)))
        cells = wanted.nonzero()

        patches = F.embedding(near.nonzero() + taps, _rows(self.input))
        hidden = F.pad(self.first(patches.reshape(-1, 9 * self.widths[0])), (0, 0, 1, 0))
        places = near.long().cumsum(0) * near.long()  # each cell's row of hidden; the border's is 0
        patches = F.embedding(places[cells + taps], hidden)
        sides = self.last(self.second(patches.reshape(-1, 9 * self.widths[1])))
        reach = expected_sides(sides.reshape(-1, 4, self.last.out_features // 4))

        centres = torch.cat([cells % row, cells // row], 1).float() - 0.5
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1) * self.stride
        return boxes, _rows(scores)[cells[:, 0]]


def _rows(x: Tensor) -> Tensor:
    """(1, channels, h, w) -> ((h + 2) * (w + 2), channels)"""
    return F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).reshape(-1, int(x.shape[1]))


def _on_patches(conv: nn.Conv2d) -> nn.Linear:
    """The convolution as a layer on flattened (y, x, channel) patches. Its response to each unit patch is
    a column of that layer, whatever its groups."""
    patch = (*conv.kernel_size, conv.in_channels)
    units = torch.eye(patch[0] * patch[1] * patch[2]).view(-1, *patch).permute(0, 3, 1, 2)
    linear = nn.Linear(len(units), conv.out_channels, device="meta")
    linear.weight = nn.Parameter(F.conv2d(units, conv.weight, groups=conv.groups).flatten(1).T.contiguous())
    linear.bias = conv.bias  # type: ignore[assignment]
    return linear
