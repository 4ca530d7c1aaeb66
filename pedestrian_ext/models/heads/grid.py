"""The cells of all pyramid levels as one numbered list, and which of them lie inside boxes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pedestrian_ext.data.annotations import ANY_CLASS


class Windows(NamedTuple):
    """For each box and level, (boxes, levels): the rectangle of cells whose centres are strictly inside."""

    left: Tensor
    top: Tensor
    columns: Tensor
    rows: Tensor


class Grid:
    """Cells are numbered level by level, then row by row. In a batch, image i's follow image i - 1's."""

    def __init__(self, shapes: Sequence[Sequence[int]], strides: Sequence[int], device: torch.device) -> None:
        self.shapes = [(height, width) for height, width in shapes]
        self._given_strides = strides
        self.level_strides = torch.tensor(strides, device=device)
        self.heights, self.widths = torch.tensor(self.shapes, device=device).T
        counts = self.heights * self.widths
        self.starts = counts.cumsum(0) - counts
        self.strides = self.level_strides.repeat_interleave(counts).float()[:, None]
        places = [torch.cartesian_prod(torch.arange(h), torch.arange(w)).flip(1) for h, w in self.shapes]
        self.centres = (torch.cat(places).to(device) + 0.5) * self.strides

    @cached_property
    def on_host(self) -> Grid:
        return Grid(self.shapes, self._given_strides, torch.device("cpu"))

    def __len__(self) -> int:
        return len(self.centres)

    def boxes(self, cells: Tensor, sides: Tensor) -> Tensor:
        """The xyxy boxes whose sides lie at the given distances, in strides, from some cells' centres."""
        cells = cells % len(self)
        centres, reach = self.centres[cells], sides * self.strides[cells]
        return torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)

    def windows(self, boxes: Tensor) -> Windows:
        x1, y1, x2, y2 = boxes.T[..., None] / self.level_strides - 0.5
        left = (x1.floor().long() + 1).clamp(min=0).minimum(self.widths)
        top = (y1.floor().long() + 1).clamp(min=0).minimum(self.heights)
        columns = (x2.ceil().long().minimum(self.widths) - left).clamp(min=0)
        rows = (y2.ceil().long().minimum(self.heights) - top).clamp(min=0)
        return Windows(left, top, columns, rows)

    def covered(self, windows: Windows, planes: Tensor, num_planes: int) -> Tensor:
        """(num_planes, cells): whether a cell is inside any of the boxes that belong to a plane.

        Each box marks only its four corners. Summing along both axes then fills them all in at once.
        """
        levels = []
        for level, (height, width) in enumerate(self.shapes):
            left, top, columns, rows = (side[:, level] for side in windows)
            corner = (planes * (height + 1) + top) * (width + 1) + left
            below = corner + rows * (width + 1)
            marks = torch.zeros(num_planes, height + 1, width + 1, dtype=torch.int32, device=planes.device)
            for places, sign in (corner, 1), (corner + columns, -1), (below, -1), (below + columns, 1):
                marks.view(-1).index_add_(0, places, marks.new_full(places.shape, sign))
            levels.append((marks.cumsum_(1).cumsum_(2)[:, :height, :width] > 0).flatten(1))
        return torch.cat(levels, 1)

    def ignored(self, regions: Tensor, images: int, classes: int) -> Tensor:
        """(images, cells, classes): whether a cell is inside a region of that class or of any class.

        ``regions`` has rows of image, label and xyxy box.
        """
        plane = regions[:, 0].long() * (classes + 1) + (regions[:, 1].long() - ANY_CLASS)
        inside = self.covered(self.windows(regions[:, 2:]), plane, images * (classes + 1))
        inside = inside.view(images, classes + 1, -1)
        return (inside[:, 1:] | inside[:, :1]).mT
