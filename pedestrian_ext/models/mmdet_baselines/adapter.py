"""What every mmdet detector needs in order to train on our batches and to predict like our models."""

import copy
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.dist import get_world_size
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import InstanceData
from torch import Tensor, nn

from pedestrian_ext.compat.plain import with_a_class
from pedestrian_ext.data.loading.augment import GREY
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.detections import TestConfig, in_original_pixels
from pedestrian_ext.precision import widened


@MODELS.register_module()
class SamplePreprocessor(BaseDataPreprocessor):
    """Normalises a batch on the device, and turns its rows into mmdet's samples.

    Args:
        mean, std, bgr_to_rgb: As in mmdet. The defaults are ImageNet's.
        square: Centres each image on a grey square, the shape that it has in training.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        bgr_to_rgb: bool = True,
        square: bool = False,
    ) -> None:
        super().__init__(non_blocking=True)
        self.bgr_to_rgb, self.square = bgr_to_rgb, square
        for name, values in ("mean", mean), ("std", std):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)

    def forward(self, data: dict, training: bool = False) -> dict:
        data = self.cast_data(data)
        images = data["inputs"] if isinstance(data["inputs"], Tensor) else torch.stack(data["inputs"])
        given = data["data_samples"]
        samples = _labelled(given, len(images)) if isinstance(given, dict) else [x.new() for x in given]
        if self.square:
            images = _squared(images, samples)
        images = (images.flip(1) if self.bgr_to_rgb else images).float().sub(self.mean).div_(self.std)
        images = images.contiguous(memory_format=torch.channels_last)
        return {"inputs": images, "data_samples": with_shapes(samples, images)}


def _labelled(batch: dict[str, Tensor], images: int) -> list[DetDataSample]:
    def by_image(rows: Tensor, **others: Tensor) -> list[InstanceData]:
        whole = InstanceData(labels=rows[:, 1].long(), bboxes=rows[:, 2:], **others)
        return [whole[rows[:, 0] == image] for image in range(images)]

    rows, masks = batch["bboxes_labels"], {"masks": batch["masks"]} if "masks" in batch else {}
    pairs = zip(by_image(rows, **masks), by_image(batch.get("ignored_labels", rows[:0])), strict=True)
    return [DetDataSample(gt_instances=people, ignored_instances=regions) for people, regions in pairs]


def _squared(images: Tensor, samples: Sequence[DetDataSample]) -> Tensor:
    tall, wide = (max(images.shape[2:]) - side for side in images.shape[2:])
    added = tall // 2, tall - tall // 2, wide // 2, wide - wide // 2
    for sample in samples:
        before = sample.get("pad_param", (0, 0, 0, 0))
        sample.set_metainfo({"pad_param": tuple(a + b for a, b in zip(before, added, strict=True))})
    return F.pad(images, added[2:] + added[:2], value=GREY)


def with_shapes(samples: list[DetDataSample], images: Tensor) -> list[DetDataSample]:
    """To mmdet the whole input is the image. Our grey borders are ordinary background."""
    for sample in samples:
        sample.set_metainfo(dict.fromkeys(("img_shape", "pad_shape", "batch_input_shape"), images.shape[2:]))
    return samples


class Adapter(BaseDetector):
    """Goes before one of mmdet's detectors among a class's bases, and keeps its weight names.

    Args:
        base_batch_size: The images per step for which mmdet gives the optimiser's settings.
        background_rows: Rows of the softmax layer that together stand for background. ``load_from`` counts
            the classes that it does not keep here, so that a car does not become a likely person.
    """

    def __init__(
        self,
        base_batch_size: int = 16,
        background_rows: int | None = None,
        test_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        **parts: Any,
    ) -> None:
        parts = with_a_class(ConfigDict(copy.deepcopy(parts)))  # mmdet writes into its configs.
        self.keep = TestConfig(**(test_cfg or {}))
        super().__init__(
            data_preprocessor=data_preprocessor or SamplePreprocessor(), test_cfg=self._test_cfg(), **parts
        )
        self.base_batch_size = base_batch_size
        self.background_rows = 1 if background_rows is None else background_rows
        if min(self.base_batch_size, self.background_rows) < 1:
            raise InputError("model.base_batch_size and model.background_rows must be at least 1.")

    def _test_cfg(self) -> ConfigDict:
        """What mmdet's constructor is given in place of our ``test_cfg``."""
        return ConfigDict()

    def _prepare_softmax(self, layer: Any, classes: int) -> None:
        """Makes a class layer give float32, and gives each of its anchors the extra background rows."""
        layer.register_forward_hook(give_float32)
        if self.background_rows > 1:
            anchors = len(layer.weight) // (classes + 1)
            rows = anchors * (classes + self.background_rows)
            layer.weight, layer.bias = (
                nn.Parameter(x.new_empty(rows, *x.shape[1:])) for x in layer.parameters()
            )
            setattr(layer, "out_channels" if isinstance(layer, nn.Conv2d) else "out_features", rows)
            layer.reset_parameters()
            layer.register_forward_hook(partial(_join_background, anchors, classes))

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict[str, Tensor]:
        """mmdet's losses are means. As with our other models, these are sums over the images of a step."""
        images = len(batch_inputs) * get_world_size()
        return {
            name: (torch.stack(value) if isinstance(value, list) else value).sum() * images
            for name, value in super().loss(batch_inputs, batch_data_samples).items()
            if "loss" in name
        }

    def parse_losses(self, losses: dict[str, Tensor]) -> tuple[Tensor, OrderedDict]:
        """Once a step's batches are summed, this is the mean that mmdet's rate, decay and clipping expect."""
        total, logged = super().parse_losses(losses)
        return total / self.base_batch_size, logged

    def _detect(self, images: Tensor, samples: list[DetDataSample]) -> list[InstanceData]:
        """Each image's detections, in pixels of the input."""
        raise NotImplementedError

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        results = self._detect(batch_inputs, batch_data_samples)
        for sample, found in zip(batch_data_samples, results, strict=True):
            if rescale:
                found.bboxes = in_original_pixels(found.bboxes, sample.metainfo)
            sample.pred_instances = found
        return batch_data_samples


def give_float32(_module: nn.Module, _inputs: tuple, output: Any) -> Any:
    """A forward hook for the last layers, so that mmdet's losses and geometry never see 16 bits."""
    if isinstance(output, Tensor):
        return widened(output)
    return type(output)(give_float32(_module, _inputs, item) for item in output)


def _join_background(anchors: int, classes: int, layer: nn.Module, _inputs: tuple, logits: Tensor) -> Tensor:
    """One logit whose softmax share is that of all the background rows together."""
    axis = 1 if isinstance(layer, nn.Conv2d) else -1
    rows = logits.movedim(axis, -1).unflatten(-1, (anchors, -1))
    joined = torch.cat([rows[..., :classes], rows[..., classes:].logsumexp(-1, keepdim=True)], -1)
    return joined.flatten(-2).movedim(-1, axis)
