"""A trained model, for use in your own program."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, overload

from pedestrian_ext.data.fitting import STRIDE
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference import tiles
from pedestrian_ext.inference.compiling import open_checkpoint
from pedestrian_ext.inference.inputs import Source, pixels_of, prepare, snapshot
from pedestrian_ext.inference.network import (
    Caveat,
    Found,
    Network,
    Prepared,
    is_exported,
    model_file,
    threshold_for,
)
from pedestrian_ext.inference.runtimes import Exported, open_exported
from pedestrian_ext.inference.threads import ahead, core_count

WINDOW = 8  # images that are decoded ahead, and searched for equal shapes to run together
MOST_AT_ONCE = 32  # images in progress on any number of cores, since a 4K frame takes 25 MB
LARGEST_INPUT = 8192


class Detector:
    """Finds people with a checkpoint or an exported model.

    >>> boxes, scores, labels = Detector("best.pth")("street.jpg")

    An image is a path, a Pillow image, or an array in OpenCV's BGR order. A list of them gives a list.
    Threads may share a detector.

    Args:
        path: A checkpoint, an ``.onnx`` or ``.xml`` export, or the folder of a run or an export.
        threshold: The lowest score to keep. By default, that of the best F1 on val, or else 0.25.
        img_size: The length to which an image's longer side is scaled. By default, that of training.
        device: ``cpu``, ``cuda`` or ``cuda:N``, or one of OpenVINO's devices.
        nms_iou: The overlap above which NMS removes a box; 1 removes none. By default, that of training.
        tile: Also searches overlapping tiles with this longer side. ``True`` means ``img_size``.
        bf16: Lets OpenVINO compute in bfloat16, which moves boxes and scores a little.
        eager: Runs a checkpoint in PyTorch, even where ONNX Runtime would be faster.
        imports: The names or files of your own modules that the checkpoint's model is made of.
    """

    def __init__(
        self,
        path: str | Path,
        threshold: float | None = None,
        img_size: int | None = None,
        device: str | None = None,
        *,
        nms_iou: float | None = None,
        tile: int | bool = False,
        bf16: bool = False,
        eager: bool = False,
        imports: Sequence[str | Path] = (),
    ) -> None:
        for name, value in ("threshold", threshold), ("NMS overlap", nms_iou):
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"The {name} must be from 0 to 1, not {value}.")
        if img_size is not None:
            check_side(img_size)
        if not isinstance(tile, bool) and tile < 2 * STRIDE:
            raise InputError(f"A tile must be at least {2 * STRIDE} pixels long, not {tile}.")
        self.path = model_file(path)
        if bf16 and self.path.suffix.lower() != ".xml":
            raise InputError(f"bf16 is for OpenVINO models. Export {self.path} with --format openvino.")
        self.network: Network
        if is_exported(self.path):
            self.network = open_exported(self.path, threshold, nms_iou, device, bf16)
        else:
            modules = [imports] if isinstance(imports, str | Path) else imports
            self.network = open_checkpoint(self.path, threshold, nms_iou, device, modules, eager)
        self.card = card = self.network.card
        if nms_iou is not None and card.nms_iou is None:
            warnings.warn("This model has no NMS, so the overlap changes nothing.", Caveat, stacklevel=2)
        if card.size and img_size not in (None, card.img_size):
            raise InputError(
                f"{self.path} takes {card.size[0]}x{card.size[1]} pixels only. Export it with another --size."
            )
        self.classes = tuple(card.classes)
        self.img_size = img_size or card.img_size
        self.tile = self.img_size if tile is True else int(tile)

    @property
    def threshold(self) -> float:
        return self.network.threshold

    @cached_property
    def model(self) -> Any:
        """A checkpoint's torch model. Detection runs this very object only if ``eager`` is set."""
        if is_exported(self.path):
            raise InputError(f"{self.path} is an exported model, and has no layers to look into.")
        network: Any = self.network
        if isinstance(network, Exported):
            network = open_checkpoint(self.path, self.threshold, network.nms_iou, "cpu", (), eager=True)
        return network.model

    @overload
    def __call__(self, images: Source) -> Found: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: Sequence[Source]) -> list[Found]: ...
    def __call__(self, images: Source | Sequence[Source]) -> Found | list[Found]:
        if isinstance(images, list | tuple | Iterator) or getattr(images, "ndim", 0) == 4:
            return list(self.stream(images))  # type: ignore[arg-type]
        return self._tiled(images) if self.tile else self._run([self.prepare(images)])[0]  # type: ignore[arg-type]

    def stream(self, images: Iterable[Source]) -> Iterator[Found]:
        """Each image's detections in turn, in constant memory. It reads a few images ahead."""
        for result in self.attempts(images):
            if isinstance(result, InputError):
                raise result
            yield result

    def attempts(self, images: Iterable[Source]) -> Iterator[Found | InputError]:
        """Like ``stream``, but an image that cannot be read gives its error, and the rest go on."""
        if not self.tile:
            yield from self._whole(map(snapshot, images))
            return
        for image in images:
            try:
                yield self._tiled(image)
            except InputError as error:
                yield error

    def prepare(self, image: Source) -> Prepared:
        """The network's input for an image, and how its pixels map back."""
        return prepare(image, self.img_size, self.card.size)

    def _whole(self, images: Iterable[Source | InputError]) -> Iterator[Found | InputError]:
        """A core for each image wastes less than all cores on one. A GPU is better off with batches."""

        def attempt(image: Source | InputError) -> Prepared | Found | InputError:
            if isinstance(image, InputError):
                return image
            try:
                prepared = self.prepare(image)
            except InputError as error:
                return error
            return self.network([prepared], one_core=True)[0] if self.network.threaded else prepared

        size = 1 if self.network.threaded else WINDOW
        attempted = ahead(attempt, images, max(size, min(core_count(), MOST_AT_ONCE) + 2))
        while window := list(islice(attempted, size)):
            found = iter(self._run([image for image in window if isinstance(image, Prepared)]))
            yield from (next(found) if isinstance(image, Prepared) else image for image in window)

    def _run(self, images: list[Prepared]) -> list[Found]:
        results: dict[int, Found] = {}
        for shape in {image.pixels.shape for image in images}:
            rows = [row for row, image in enumerate(images) if image.pixels.shape == shape]
            most = max(self.network.batch_pixels // (shape[0] * shape[1]), 1)
            for batch in (rows[start : start + most] for start in range(0, len(rows), most)):
                results.update(zip(batch, self.network([images[row] for row in batch]), strict=True))
        capacity, confident = self.card.capacity, threshold_for(self.card, None)
        if capacity and any((found.scores >= confident).sum() > capacity / 2 for found in results.values()):
            warnings.warn(
                f"This model gives at most {capacity} detections for an image, and has used over half of "
                "them. It may miss part of a crowd; tiles raise the limit.",
                Caveat,
                stacklevel=2,
            )
        return [results[row] for row in range(len(images))]

    def _tiled(self, image: Source) -> Found:
        pixels = pixels_of(image)
        width, height = self.card.size or (self.img_size, self.img_size)
        tile = (self.tile * width // self.img_size, self.tile * height // self.img_size)
        views = tiles.windows((pixels.shape[1], pixels.shape[0]), tile)
        results = self._whole(pixels[view.top : view.bottom, view.left : view.right] for view in views)
        return tiles.merge(views, [found for found in results if isinstance(found, Found)])


def check_side(side: int) -> None:
    if side % STRIDE or not 2 * STRIDE <= side <= LARGEST_INPUT:
        raise InputError(
            f"A side must be a multiple of {STRIDE} from {2 * STRIDE} to {LARGEST_INPUT}, not {side}."
        )
