"""What a detector found in one split."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Detections:
    """D detections as columns, in any order. Images and labels index into an ``Annotations``."""

    images: NDArray[np.int64]  # (D,)
    boxes: NDArray[np.float64]  # (D, 4) xyxy in original pixels
    scores: NDArray[np.float64]  # (D,)
    labels: NDArray[np.int64]  # (D,)

    def __len__(self) -> int:
        return len(self.scores)
