"""The one annotation type, which every reader produces and training and scoring consume.

A split from ``Dataset.split`` carries three views of the same images, in the same order:

the split itself
    After the label policy: what training, ``paper`` and ``coco`` use.
``unabridged``
    The policy's classes, but never clipped, and with the ignore regions that a paper's policy drops.
    This is the ground truth of the ``crowdhuman``, ``voc`` and ``citypersons`` rules.
``source``
    Every row of the files in file order, under the files' own class names, with ``ignored`` as the files
    flag it. ``source_labels`` says what became of each of its classes.

What the formats put there:

WiderPerson
    ``source`` has all five classes, with corners as written. For the official validation images,
    ``subsets`` has 'easy', 'medium' and 'hard' if the kit's ``.mat`` is present. Sizes are 0 without images.
CrowdHuman
    A person gives three ``source`` rows, of classes 'person' (the full box), 'head' and 'visible-body',
    ignored if ``extra.ignore`` is set. Any other tag gives one ignored ``ANY_CLASS`` row. Sizes come from
    the images or from ``id_hw*.json``; call ``require_sizes`` before clipping.
CityPersons
    Full boxes, so a person's height is y2 - y1, and ``visibility`` is the visible box's share of the area.
VOC
    Difficult boxes are ignored rows of their class. The 1-based inclusive span xmin..xmax is held as
    (xmin - 1, xmax) and ``inclusive`` is set: plain IoU on these boxes already is VOC's IoU with +1.
MOTChallenge
    Boxes are moved from 1-based to 0-based pixels. A pedestrian flagged 0 is an ignored row.
COCO
    ``iscrowd`` and ``ignore`` both give an ignored row of its class. ``areas`` is the file's ``area``.
"""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.errors import InputError

ANY_CLASS = -1
DROPPED = -2

IMAGE_COLUMNS = ("file_names", "image_ids", "sizes", "scenes")
BOX_COLUMNS = ("boxes", "labels", "ignored", "visibility", "areas", "mask_spans")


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
    sizes: NDArray[np.int64]  # (I, 2) width and height; 0 where neither the files nor an image tell
    starts: NDArray[np.int64]  # (I + 1,) image i owns rows starts[i]:starts[i + 1] of the columns below

    boxes: NDArray[np.float64]  # (B, 4)
    labels: NDArray[np.int64]  # (B,) index into classes; an ignore region may have ANY_CLASS
    ignored: NDArray[np.bool_]  # (B,) an ignore region rather than a target
    visibility: NDArray[np.float64]  # (B,) visible fraction, NaN where unknown

    labelled: bool = True  # False for a test split whose labels are withheld
    inclusive: bool = False  # the files count pixels inclusively, and the boxes already have that +1

    scenes: NDArray[np.str_] | None = None  # (I,) the camera or video that the files name, else ''
    areas: NDArray[np.float64] | None = None  # (B,) the stated area, else width times height
    subsets: dict[str, NDArray[np.bool_]] = field(default_factory=dict)  # (B,) official row lists
    mask_spans: NDArray[np.int64] | None = None  # (B, 2) each row's part of mask_text; see segmentation
    mask_text: bytes = b""

    source: Annotations | None = None
    source_labels: tuple[int, ...] = ()  # per source class: an index into classes, ANY_CLASS or DROPPED
    unabridged: Annotations | None = None

    def __len__(self) -> int:
        return len(self.file_names)

    def path(self, image: int | np.integer) -> Path:
        return self.image_root / str(self.file_names[image])

    def rows(self, image: int) -> slice:
        return slice(int(self.starts[image]), int(self.starts[image + 1]))

    @property
    def owners(self) -> NDArray[np.int64]:
        """(B,) the image of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @property
    def has_masks(self) -> bool:
        """Whether every target has a mask."""
        if self.mask_spans is None or not self.mask_text:
            return False
        return bool((self.mask_spans[:, 1] > self.mask_spans[:, 0])[~self.ignored].all())

    def segmentation(self, row: int) -> Any:
        """A row's mask in COCO's form (a list of polygons, or RLE), or None."""
        start, stop = (0, 0) if self.mask_spans is None else self.mask_spans[row]
        return json.loads(self.mask_text[start:stop]) if stop > start else None

    def require_sizes(self) -> None:
        unknown = np.flatnonzero((self.sizes <= 0).any(axis=1))
        if len(unknown):
            raise InputError(
                f"{self.path(unknown[0])} is missing or unreadable, and the annotations do not give its size "
                f"({len(unknown)} such images). Set image_root (--image-root) to the images' folder."
            )

    def take_rows(self, keep: NDArray[np.bool_]) -> Annotations:
        """The same images with only the rows marked in ``keep``."""
        kept_before = np.concatenate([[0], np.cumsum(keep)])
        return replace(self, starts=kept_before[self.starts], **self._box_columns(keep))

    def take_images(self, images: NDArray[np.int64]) -> Annotations:
        """The given images, in the given order, in all three views."""
        counts = np.diff(self.starts)[images]
        starts = np.concatenate([[0], np.cumsum(counts)])
        rows = np.arange(starts[-1]) + np.repeat(self.starts[images] - starts[:-1], counts)
        return replace(
            self,
            starts=starts,
            source=None if self.source is None else self.source.take_images(images),
            unabridged=None if self.unabridged is None else self.unabridged.take_images(images),
            **self._columns(IMAGE_COLUMNS, images),
            **self._box_columns(rows),
        )

    def _columns(self, names: tuple[str, ...], index: NDArray) -> dict[str, Any]:
        return {name: column[index] for name in names if (column := getattr(self, name)) is not None}

    def _box_columns(self, index: NDArray) -> dict[str, Any]:
        subsets = {name: column[index] for name, column in self.subsets.items()}
        return {"subsets": subsets, **self._columns(BOX_COLUMNS, index)}
