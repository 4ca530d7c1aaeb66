"""What a detector found in one split."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.evaluation.boxes import Flags, Floats, Indices


@dataclass(frozen=True, eq=False)
class Detections:
    """D detections as columns, in any order. Images and labels index into an ``Annotations``."""

    images: Indices  # (D,)
    boxes: Floats  # (D, 4) xyxy in original pixels
    scores: Floats  # (D,)
    labels: Indices  # (D,)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Indices | Flags) -> Detections:
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return Detections(
            self.images[rows], self.boxes.take(rows, axis=0), self.scores[rows], self.labels[rows]
        )

    def with_boxes(self, boxes: Floats) -> Detections:
        return replace(self, boxes=boxes)

    def ranked(self, image_keys: NDArray) -> Detections:
        """By falling score. Equal scores go by their images' keys, and within an image keep their order."""
        places = np.argsort(np.argsort(image_keys, kind="stable"))
        by_image = np.argsort(places[self.images], kind="stable")
        return self[by_image[stable_order(-self.scores[by_image])]]

    def top(self, limit: int) -> Detections:
        """The first ``limit`` detections of each image, in their present order."""
        counts = np.bincount(self.images)
        if counts.max(initial=0) <= limit:
            return self
        places = np.arange(len(self)) - np.repeat(counts.cumsum() - counts, counts)
        return self[np.sort(stable_order(self.images)[places < limit])]

    def first_fault(self) -> tuple[int, str] | None:
        """The first row that cannot be scored, and why."""
        x1, y1, x2, y2 = self.boxes.T
        for faulty, reason in (
            (~np.isfinite(self.scores), "its score is not a finite number"),
            (~np.isfinite(self.boxes), "its box has a value that is not a finite number"),
            ((x2 < x1) | (y2 < y1), "its box has a negative width or height"),
        ):
            if faulty.any():
                return int(np.nonzero(faulty)[0][0]), reason
        return None


def cap_notes(lost: int, limit: int) -> list[str]:
    """Says what a protocol's limit left out, so that it never costs recall unseen."""
    return [f"{lost} detections are past the limit of {limit} in an image and do not count."] if lost else []


def stable_order(values: NDArray) -> Indices:
    """``np.argsort(values, kind="stable")`` from two unstable sorts, which NumPy runs with SIMD."""
    order = np.argsort(values)
    ordered = values[order]
    bits = len(values).bit_length()
    order[1:] |= np.cumsum(ordered[1:] != ordered[:-1]) << bits
    order.sort()
    return order & ((1 << bits) - 1)
