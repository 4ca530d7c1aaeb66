"""What ``Detector`` needs from a model, whatever runs it."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.errors import InputError

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
# An export in a run's folder may be quantised, or older than the checkpoint.
IN_A_FOLDER = ("best.pth", "model.xml", "model.onnx")


class Caveat(UserWarning):
    """Something about a prediction that its user should know."""


@contextmanager
def caveats_as_notes() -> Iterator[None]:
    """For commands. Other warnings are dropped, since the libraries' are about their own code."""

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if category is Caveat:
            print(f"note: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


class Found(NamedTuple):
    """One image's detections, by falling score."""

    boxes: NDArray[np.float32]  # (N, 4) xyxy, in pixels of the upright original
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.int64]  # (N,) indices into the detector's classes

    def take(self, rows: NDArray | slice) -> Found:
        return Found(self.boxes[rows], self.scores[rows], self.labels[rows])


class Prepared(NamedTuple):
    """An image as the network sees it."""

    pixels: NDArray[np.uint8]  # (H, W, 3) BGR, scaled and centred on grey
    meta: dict[str, Any]  # ori_shape, scale_factor and pad_param, as in mmdet


@dataclass(frozen=True)
class Card:
    """What a model's file says about it."""

    classes: list[str]
    category_ids: list[int]
    img_size: int
    threshold: float | None  # the score of the best F1 on val, if the model was ever validated
    nms_iou: float | None  # None for a model without NMS
    class_agnostic: bool
    multi_label: bool
    settings: dict[str, Any]  # of training, as far as they bear on scoring
    size: list[int] | None = None  # width and height, if the input is fixed
    capacity: int | None = None  # the most detections that the architecture can give


class Network(Protocol):
    card: Card
    threshold: float
    batch_pixels: int  # how much input is worth running at once
    threaded: bool  # whether many images are best run in as many threads, each with ``one_core``

    def __call__(self, batch: Sequence[Prepared], one_core: bool = False) -> list[Found]:
        """The detections that score at least ``threshold``, in inputs of one shape."""


def threshold_for(card: Card, wanted: float | None) -> float:
    """A model that was never validated here gets the threshold that its makers' tools default to."""
    return next(value for value in (wanted, card.threshold, 0.25) if value is not None)


def model_file(path: str | Path) -> Path:
    """The file itself, or the model in an export's or a run's folder."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"The model {path} does not exist.")
    for file in (path / name for name in IN_A_FOLDER) if path.is_dir() else [path]:
        if file.is_file():
            return file
    raise InputError(f"{path} holds none of {', '.join(IN_A_FOLDER)}. Name the model's file.")


def is_exported(path: str | Path) -> bool:
    return model_file(path).suffix.lower() in SUFFIXES.values()
