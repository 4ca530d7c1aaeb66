"""The one annotation type, which every reader produces and training and scoring consume."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ANY_CLASS = -1


@dataclass(frozen=True, eq=False)
class Annotations:
    """One split of a dataset under one label policy: I images and B boxes, held as columns.

    Columns rather than objects keep loader workers from copying the dataset page by page.
    Boxes are xyxy in pixels of the upright image (EXIF orientation applied), 0-based and continuous, so
    that width is x2 - x1. They are as the files give them and may reach past the image's edge.
    """

    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # each class's id in COCO results files

    image_root: Path
    file_names: NDArray[np.str_]  # (I,) relative to image_root, with forward slashes
    image_ids: NDArray  # (I,) integers or strings: each image's id in COCO results files
    sizes: NDArray[np.int64]  # (I, 2) width and height
    starts: NDArray[np.int64]  # (I + 1,) image i owns rows starts[i]:starts[i + 1] of the columns below

    boxes: NDArray[np.float64]  # (B, 4)
    labels: NDArray[np.int64]  # (B,) index into classes; an ignore region may have ANY_CLASS
    ignored: NDArray[np.bool_]  # (B,) an ignore region rather than a target
    visibility: NDArray[np.float64]  # (B,) visible fraction, NaN where unknown

    labelled: bool = True  # False for a test split whose labels are withheld

    def __len__(self) -> int:
        return len(self.file_names)

    def path(self, image: int) -> Path:
        return self.image_root / str(self.file_names[image])

    def rows(self, image: int) -> slice:
        return slice(int(self.starts[image]), int(self.starts[image + 1]))
