"""Task-aligned assignment (Feng et al., 2021) whose cost follows the cells inside boxes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from mmyolo.registry import TASK_UTILS
from torch import Tensor

from pedestrian_ext.models.heads.branches import expected_sides
from pedestrian_ext.models.heads.grid import Grid, Windows
from pedestrian_ext.models.losses import complete_iou

# Pairs of a cell and a box handled at a time: few enough for a CPU's cache, or enough to keep a GPU busy.
PAIRS = {"cpu": 1 << 17}
PAIRS_ON_GPU = 1 << 23


class Targets(NamedTuple):
    """All boxes of a batch."""

    images: Tensor  # (N,) index in the batch
    labels: Tensor  # (N,)
    boxes: Tensor  # (N, 4) xyxy in input pixels


class Assignment(NamedTuple):
    """The positive cells of a batch. Each has one target and a class score to aim for."""

    cells: Tensor
    targets: Tensor
    scores: Tensor


@TASK_UTILS.register_module()
class TaskAlignedAssigner:
    """Gives the targets of MMYOLO's ``BatchTaskAlignedAssigner(use_ciou=True)``, ties aside.

    A target claims the ``topk`` cells inside it that are best aligned, by score^alpha * CIoU^beta. A cell
    that is claimed twice goes to the target that its predicted box fits best.
    """

    def __init__(self, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, eps: float = 1e-9) -> None:
        self.topk, self.alpha, self.beta, self.eps = topk, alpha, beta, eps

    @torch.no_grad()
    def __call__(self, logits: Tensor, distributions: Tensor, grid: Grid, targets: Targets) -> Assignment:
        """``logits`` is (cells of the batch, classes) and ``distributions`` (cells of the batch, 4, bins)."""
        windows = grid.windows(targets.boxes)
        inside = grid.covered(windows, targets.images, len(logits) // len(grid)).view(-1).nonzero()[:, 0]
        predicted = targets.boxes.new_zeros(4, len(logits))  # By coordinate, so that gathers are contiguous.
        for cells in inside.split(_budget(logits) // 16):
            predicted[:, cells] = grid.boxes(cells, expected_sides(distributions.index_select(0, cells))).T
        confidence = logits.float().sigmoid().pow(self.alpha).T.contiguous()

        def align(cells: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
            fit = complete_iou(_gather(predicted, cells), targets.boxes[owners]).clamp_(min=0)
            return confidence.take(targets.labels[owners] * len(logits) + cells) * fit.pow(self.beta), fit

        best = targets.boxes.new_zeros(windows.left.numel(), self.topk)
        best_cells = torch.zeros_like(best, dtype=torch.long)
        for rows, cells, real in _cells_inside(grid, windows, targets.images):
            alignment = align(cells, rows[:, None] // len(grid.shapes))[0] * real
            top = alignment.topk(min(self.topk, cells.shape[1]), sorted=False)
            best[rows, : top.values.shape[1]] = top.values
            best_cells[rows, : top.values.shape[1]] = cells.gather(1, top.indices)
        per_target = len(targets.boxes), len(grid.shapes) * self.topk
        top = best.view(per_target).topk(self.topk, sorted=False)
        claimants, ranks = (top.values > 0).nonzero().T
        claims = best_cells.view(per_target).gather(1, top.indices)[claimants, ranks]

        cells, claim_of, counts = claims.unique(return_inverse=True, return_counts=True)
        owners = torch.empty_like(cells).scatter_(0, claim_of, claimants)
        contested = (counts > 1).nonzero()[:, 0]
        if len(contested):
            bar = _maxima(align(claims, claimants)[1], claim_of, len(cells))[contested]
            boxes = _gather(predicted, cells[contested])
            owners[contested] = _best_fits(boxes, cells[contested] // len(grid), bar, targets)

        alignment, fit = align(cells, owners)
        count = len(targets.boxes)
        scale = _maxima(fit, owners, count) / (_maxima(alignment, owners, count) + self.eps)
        return Assignment(cells, owners, alignment * scale[owners])


def _budget(like: Tensor) -> int:
    return PAIRS.get(like.device.type, PAIRS_ON_GPU)


def _gather(by_coordinate: Tensor, index: Tensor) -> Tensor:
    """(4, N) boxes at an index of any shape, as (*shape, 4) with each coordinate contiguous."""
    return by_coordinate.gather(1, index.reshape(1, -1).expand(4, -1)).view(4, *index.shape).movedim(0, -1)


def _maxima(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce_(0, groups, values, "amax")


def _ragged(lengths: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Covers rows of unequal lengths with padded blocks of bounded size. Similar lengths share a block.

    Yields the rows (R,), a position in each row (R, K), and whether that is real rather than padding.
    """
    lengths, order = lengths.sort(descending=True)
    known = lengths.cpu()
    start, end = 0, int(known.count_nonzero())
    while start < end:
        longest = int(known[start])
        stop = min(start + max(_budget(lengths) // longest, 1), end)
        steps, last = torch.arange(longest, device=lengths.device), lengths[start:stop, None] - 1
        yield order[start:stop], steps.minimum(last), steps <= last
        start = stop


def _cells_inside(grid: Grid, windows: Windows, images: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Blocks of the cells inside each window. Row r is level r % levels of box r // levels."""
    first = (images[:, None] * len(grid) + grid.starts + windows.top * grid.widths + windows.left).view(-1, 1)
    columns, skipped = windows.columns.reshape(-1, 1), (grid.widths - windows.columns).view(-1, 1)
    for rows, steps, real in _ragged((windows.columns * windows.rows).view(-1)):
        line = ((steps + 0.5) / columns[rows]).long()  # Integer division is several times slower.
        yield rows, first[rows] + steps + line * skipped[rows], real


def _best_fits(boxes: Tensor, images: Tensor, bar: Tensor, targets: Targets) -> Tensor:
    """For each box, the target of its image with the highest CIoU, which is known to be at least ``bar``.

    MMYOLO looks at every target, even those that did not claim the cell. But an IoU of t keeps two centres
    within (1 - t) / 2t of either box's width, so a run of the targets, sorted from left to right, is enough.
    """
    width, widest = boxes[:, 2] - boxes[:, 0], (targets.boxes[:, 2] - targets.boxes[:, 0]).max()
    reach = torch.minimum(width * (1 - bar) / (2 * bar), (width + widest) / 2) + 1  # A pixel for rounding.
    centres, middle = (targets.boxes[:, 0] + targets.boxes[:, 2]) / 2, (boxes[:, 0] + boxes[:, 2]) / 2
    left, right = centres.min(), centres.max()

    def key(image: Tensor, x: Tensor) -> Tensor:
        return (image << 32) + (x.clamp(left, right) - left).long()

    keys, order = key(targets.images, centres).sort(stable=True)
    first = torch.searchsorted(keys, key(images, middle - reach))
    end = torch.searchsorted(keys, key(images, middle + reach), right=True)
    sorted_boxes = targets.boxes[order].T.contiguous()
    winners = torch.empty_like(first)
    for rows, steps, _ in _ragged(end - first):  # Padding repeats a real target, which changes no maximum.
        fits = complete_iou(boxes[rows, None], _gather(sorted_boxes, first[rows, None] + steps))
        winners[rows] = first[rows] + fits.argmax(1)
    return order[winners]
