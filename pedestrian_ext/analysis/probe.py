"""A run's model, opened to see what it finds before NMS, in other light, and inside."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from pedestrian_ext.analysis.pictures import Pixels
from pedestrian_ext.analysis.runs import Run
from pedestrian_ext.data.fitting import fitted_sizes, read_fitted
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import Detections
from pedestrian_ext.inference.detector import Detector
from pedestrian_ext.inference.network import Found, is_exported

CHECKED_IMAGES = 5
SCORE_TOLERANCE = 0.01  # relative; far more than another machine's arithmetic makes


class Probe:
    """Every ``Detections`` that it gives is of one image, whose number is 0."""

    def __init__(self, run: Run, device: str | None, imports: Sequence[str | Path]) -> None:
        self.annotations, self.saved = run.outcomes.annotations, run.outcomes.found
        path, settings = run.entry.checkpoint, run.entry.settings
        if path is None or is_exported(path):
            raise InputError(f"The detections in {run.entry.folder} are not a checkpoint's. Add --no-model.")
        self.limits = (settings.get("model") or {}).get("test_cfg") or {}
        threshold, size = self.limits.get("score_thr", 0.001), settings.get("img_size")
        # Eager, as in scoring, since the results are set beside the saved detections.
        opened = partial(Detector, path, threshold, size, device, eager=True, imports=imports)
        nms = self.limits.get("nms") or {}
        self.detector = opened(nms_iou=nms.get("iou_threshold"))
        head = getattr(self.detector.model, "bbox_head", None)
        self.lowers_scores = hasattr(head, "crowding") or nms.get("type") == "soft_nms"
        self.has_nms = self.detector.card.nms_iou is not None
        self._loose = opened(nms_iou=1) if self.has_nms else self.detector
        self._sizes = fitted_sizes(self.annotations.sizes, self.detector.img_size)
        self._check(path)

    def read(self, image: int) -> Pixels:
        """An image at the size at which the model sees it."""
        return read_fitted(self.annotations.path(image), *self._sizes[image].tolist())

    def detect(self, images: Sequence[int], pixels: Iterable[Pixels]) -> Iterator[Detections]:
        """What scoring would keep in images from ``read``, however they have been changed since."""
        for image, found in zip(images, self.detector.stream(pixels), strict=True):
            scale = np.tile(self.annotations.sizes[image] / self._sizes[image], 2)
            kept = _detections(found.take(slice(self._limit("max_per_img"))))
            yield kept.with_boxes(kept.boxes * scale)

    def before_nms(self, images: Sequence[int]) -> Iterator[Detections]:
        """The boxes that went into NMS, without those that the limit on detections would have cut."""
        counts = np.bincount(self.saved.images, minlength=len(self.annotations))
        lowest = np.ones(len(counts))
        np.minimum.at(lowest, self.saved.images, self.saved.scores)
        floors = np.where(counts < (self._limit("max_per_img") or np.inf), 0, lowest)
        results = self._loose.stream(map(self.annotations.path, images))
        for image, found in zip(images, results, strict=True):
            entered = _detections(found.take(slice(self._limit("nms_pre"))))
            yield entered[entered.scores > floors[image]]

    def _limit(self, name: str) -> int | None:
        return limit if (limit := self.limits.get(name, -1)) >= 0 else None

    def _check(self, path: Path) -> None:
        """The model must still give the saved best score on most of a few images.

        Not on all, since another release of a JPEG decoder moves some.
        """
        images, firsts = np.unique(self.saved.images, return_index=True)
        chosen = np.argsort(firsts)[:CHECKED_IMAGES]
        images, then = images[chosen].tolist(), self.saved.scores[firsts[chosen]]
        now = np.array([found.scores.max(initial=0) for found in self.detect(images, map(self.read, images))])
        if len(moved := np.flatnonzero(abs(now - then) > SCORE_TOLERANCE * then)) > len(images) / 2:
            n = moved[0]
            raise InputError(
                f"{path} scores {now[n]:.4f} at best on {self.annotations.path(images[n])}, but the run had "
                f"{then[n]:.4f}. The weights or the images have changed since the run. Restore them, or use "
                "the saved detections alone with --no-model."
            )


def _detections(found: Found) -> Detections:
    boxes, scores = found.boxes.astype(float), found.scores.astype(float)
    return Detections(np.zeros(len(scores), np.int64), boxes, scores, found.labels)
