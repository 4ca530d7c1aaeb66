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
PAIRS_ON_GPU = 1 << 21


class Targets(NamedTuple):
    """All boxes of a batch."""

    images: Tensor  # (N,) index in the batch
    labels: Tensor  # (N,)
    boxes: Tensor  # (N, 4) xyxy in input pixels


class Assignment(NamedTuple):
    """The positive cells of a batch. Each has one target and a class score to aim for.

    A row that is not ``real`` is padding, with a score of 0.
    """

    cells: Tensor
    targets: Tensor
    scores: Tensor
    real: Tensor


@TASK_UTILS.register_module()
class TaskAlignedAssigner:
    """Gives the targets of MMYOLO's ``BatchTaskAlignedAssigner(use_ciou=True)``, ties aside.

    A target claims the ``topk`` cells inside it that are best aligned, by score^alpha * CIoU^beta. A cell
    that is claimed twice goes to the target that its predicted box fits best.
    """

    def __init__(self, topk: int = 10, alpha: float = 0.5, beta: float = 6.0, eps: float = 1e-9) -> None:
        self.topk, self.alpha, self.beta, self.eps = topk, alpha, beta, eps

    @torch.no_grad()
    def __call__(
        self,
        logits: Tensor,
        distributions: Tensor,
        grid: Grid,
        targets: Targets,
        known: Targets | None = None,
    ) -> Assignment:
        """``logits`` is (cells of the batch, classes) and ``distributions`` (cells of the batch, 4, bins).

        ``known`` is the host's copy of the targets. With it, every size follows from that copy and nothing is
        read from the device, so the host never waits for a GPU. Without it, less is computed.
        """
        windows, count = grid.windows(targets.boxes), len(targets.boxes)
        if known is None:
            inside = grid.covered(windows, targets.images, len(logits) // len(grid)).view(-1).nonzero()[:, 0]
        else:
            inside = torch.arange(len(logits), device=logits.device)
        predicted = targets.boxes.new_zeros(4, len(logits))  # By coordinate, so that gathers are contiguous.
        for cells in inside.split(_budget(logits) // 16):
            predicted[:, cells] = grid.boxes(cells, expected_sides(distributions.index_select(0, cells))).T
        confidence = logits.float().sigmoid().pow(self.alpha).T.contiguous()

        def align(cells: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
            fit = complete_iou(_gather(predicted, cells), targets.boxes[owners]).clamp_(min=0)
            return confidence.take(targets.labels[owners] * len(logits) + cells) * fit.pow(self.beta), fit

        best = targets.boxes.new_zeros(windows.left.numel(), self.topk)
        best_cells = torch.zeros_like(best, dtype=torch.long)
        planned = windows if known is None else grid.on_host.windows(known.boxes)
        for rows, cells, real in _cells_inside(grid, windows, planned, targets.images):
            alignment = align(cells, rows[:, None] // len(grid.shapes))[0] * real
            top = alignment.topk(min(self.topk, cells.shape[1]), sorted=False)
            best[rows, : top.values.shape[1]] = top.values
            best_cells[rows, : top.values.shape[1]] = cells.gather(1, top.indices)
        per_target = count, len(grid.shapes) * self.topk
        top = best.view(per_target).topk(self.topk, sorted=False)
        cells, made = best_cells.view(per_target).gather(1, top.indices).view(-1), top.values.view(-1) > 0

        # The last claim on a cell stands for that cell.
        claims = torch.arange(len(cells), device=cells.device)
        owners = claims // self.topk
        real = _maxima((claims + 1) * made, cells, len(logits))[cells] == claims + 1
        contested = real & (cells.new_zeros(len(logits)).index_add_(0, cells, made.long())[cells] > 1)
        if known is None:
            bar = _maxima(align(cells, owners)[1] * made, cells, len(logits))[cells[contested]]
            owners[contested] = _best_fits(predicted, cells[contested], len(grid), targets, bar=bar)
            cells, owners, real = cells[real], owners[real], real[real]
        else:
            cells = cells.where(real, targets.images[owners] * len(grid))  # Padding stays in its own image.
            rivals = known.images.bincount()[known.images].repeat_interleave(self.topk)
            owners = _best_fits(predicted, cells, len(grid), targets, rivals=rivals).where(contested, owners)

        alignment, fit = (x * real for x in align(cells, owners))
        scale = _maxima(fit, owners, count) / (_maxima(alignment, owners, count) + self.eps)
        return Assignment(cells, owners, alignment * scale[owners], real)


def _budget(like: Tensor) -> int:
    return PAIRS.get(like.device.type, PAIRS_ON_GPU)


def _gather(by_coordinate: Tensor, index: Tensor) -> Tensor:
    """(4, N) boxes at an index of any shape, as (*shape, 4) with each coordinate contiguous."""
    return by_coordinate.gather(1, index.reshape(1, -1).expand(4, -1)).view(4, *index.shape).movedim(0, -1)


def _maxima(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).scatter_reduce_(0, groups, values, "amax")


def ragged(lengths: Tensor, known: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Covers rows of unequal lengths with padded blocks of bounded size. Similar lengths share a block.

    ``known`` holds the same lengths on the host. Yields the rows (R,), a position in each row (R, K), and
    whether that is real rather than padding.
    """
    lengths, order = lengths.sort(descending=True)
    known = known.sort(descending=True).values
    start, end = 0, int(known.count_nonzero())
    while start < end:
        longest = int(known[start])
        stop = min(start + max(_budget(lengths) // longest, 1), end)
        steps, last = torch.arange(longest, device=lengths.device), lengths[start:stop, None] - 1
        yield order[start:stop], steps.minimum(last), steps <= last
        start = stop


def _cells_inside(
    grid: Grid, windows: Windows, known: Windows, images: Tensor
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Blocks of the cells inside each window. Row r is level r % levels of box r // levels."""
    first = (images[:, None] * len(grid) + grid.starts + windows.top * grid.widths + windows.left).view(-1, 1)
    columns, skipped = windows.columns.reshape(-1, 1), (grid.widths - windows.columns).view(-1, 1)
    for rows, steps, real in ragged(*((w.columns * w.rows).view(-1) for w in (windows, known))):
        line = ((steps + 0.5) / columns[rows]).long()  # Integer division is several times slower.
        yield rows, first[rows] + steps + line * skipped[rows], real


def _best_fits(
    predicted: Tensor,
    cells: Tensor,
    per_image: int,
    targets: Targets,
    bar: Tensor | None = None,
    rivals: Tensor | None = None,
) -> Tensor:
    """For each cell, the target of its image that has the highest CIoU with its predicted box.

    MMYOLO looks at every target, even those that did not claim the cell. So does this, given the number of
    ``rivals`` of each cell on the host. Given a ``bar`` that the best CIoU reaches, a run of the targets from
    left to right is enough, as an IoU of t keeps two centres within (1 - t) / 2t of either box's width.
    """
    if not len(cells):
        return cells
    boxes, images = _gather(predicted, cells), cells // per_image
    width, widest = boxes[:, 2] - boxes[:, 0], (targets.boxes[:, 2] - targets.boxes[:, 0]).max()
    reach: Tensor | float = torch.inf
    if bar is not None:
        reach = (
            torch.minimum(width * (1 - bar) / (2 * bar), (width + widest) / 2) + 1
        )  # A pixel for rounding.
    centres, middle = (targets.boxes[:, 0] + targets.boxes[:, 2]) / 2, (boxes[:, 0] + boxes[:, 2]) / 2
    middle = middle.nan_to_num()  # A box that is not finite must show in the loss, not in an index.
    left, right = centres.min(), centres.max()

    def key(image: Tensor, x: Tensor) -> Tensor:
        return (image << 32) + (x.clamp(left, right) - left).long()

    keys, order = key(targets.images, centres).sort(stable=True)
    first = torch.searchsorted(keys, key(images, middle - reach))
    lengths = torch.searchsorted(keys, key(images, middle + reach), right=True) - first
    sorted_boxes = targets.boxes[order].T.contiguous()
    winners = torch.zeros_like(first)
    # Padding repeats a real target, which changes no maximum.
    for rows, steps, _ in ragged(lengths, lengths if rivals is None else rivals):
        fits = complete_iou(boxes[rows, None], _gather(sorted_boxes, first[rows, None] + steps))
        winners[rows] = first[rows] + fits.argmax(1)
    return order[winners]
