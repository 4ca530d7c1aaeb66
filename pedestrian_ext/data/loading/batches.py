"""Whole batches for training and for scoring, and the order in which each process reads them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.fitting import input_sizes, letterbox
from pedestrian_ext.data.loading.augment import Augmentation, Tile, recolour
from pedestrian_ext.data.loading.image_cache import ImageCache
from pedestrian_ext.data.loading.masks import Masks
from pedestrian_ext.data.loading.sharing import SharesArrays


class BatchKey(NamedTuple):
    """Carries the epoch to the workers, which outlive it."""

    epoch: int
    images: list[int]


class EpochOrder:
    """A sampler of one process's batches. Every process gets as many, so a few images may repeat.

    Its length is one epoch's. It goes through all of ``epochs``, so that workers never stop between two.
    """

    def __init__(self, images: int, batch_size: int, seed: int, rank: int = 0, world_size: int = 1) -> None:
        self.images, self.batch_size, self.seed = images, batch_size, seed
        self.rank, self.world_size = rank, world_size
        self.share = -(-images // world_size)
        self.epochs = range(1)

    def __len__(self) -> int:
        return -(-self.share // self.batch_size)

    def __iter__(self) -> Iterator[BatchKey]:
        for epoch in self.epochs:
            order = np.random.default_rng([self.seed, epoch]).permutation(self.images)
            mine = np.resize(order, self.share * self.world_size)[self.rank :: self.world_size].tolist()
            for start in range(0, len(mine), self.batch_size):
                yield BatchKey(epoch, mine[start : start + self.batch_size])


class _Batches(SharesArrays, Dataset):
    local = ("annotations",)

    def __init__(self, annotations: Annotations, img_size: int) -> None:
        self.annotations, self.img_size = annotations, img_size
        self.cache = ImageCache(annotations, img_size)
        self.metainfo = {"classes": annotations.classes}

    def __len__(self) -> int:
        return len(self.cache.sizes)


class TrainBatches(_Batches):
    """A sample depends only on the seed, the epoch and its image: not on workers, batches or resuming.

    With ``masks``, and data that has some, a batch also has a bitmap over the box of each target.
    With ``leave_colours``, it has the ``colour_curves`` that are yet to be applied to its images.
    """

    def __init__(
        self,
        annotations: Annotations,
        img_size: int,
        augmentation: Augmentation,
        epochs: int,
        seed: int,
        masks: bool = False,
        leave_colours: bool = False,
    ) -> None:
        super().__init__(annotations, img_size)
        self.augmentation, self.seed, self.leave_colours = augmentation, seed, leave_colours
        self.mosaic_epochs = augmentation.mosaic_epochs(epochs)
        # Boxes are clipped to the image here, as the official scorers clip them.
        size, fitted = (np.tile(x, 2)[annotations.owners] for x in (annotations.sizes, self.cache.sizes))
        boxes = annotations.boxes.clip(0, size) * (fitted / size)
        self.rows: NDArray[np.float64] = np.column_stack([annotations.labels, boxes, annotations.ignored])
        self.starts, self.masks = annotations.starts, None
        if masks and annotations.mask_text:
            self.masks = Masks(annotations, self.cache.sizes)
            self.rows = np.column_stack([self.rows, np.arange(len(self.rows))])

    def __getitem__(self, key: BatchKey) -> dict[str, Any]:
        pixels = np.empty((len(key.images), self.img_size, self.img_size, 3), np.uint8)
        samples, sources, left = [], [], []
        for index, image in enumerate(key.images):
            rng = np.random.default_rng([self.seed, key.epoch, image, 1])
            mosaic = key.epoch < self.mosaic_epochs and rng.random() < self.augmentation.mosaic
            images = [image, *rng.integers(len(self), size=3 if mosaic else 0).tolist()]
            rows = self.augmentation.apply([self._tile(source) for source in images], pixels[index], rng)
            if (curves := self.augmentation.colour_curves(rng)) is not None:
                if self.leave_colours:
                    left.append(curves)
                else:
                    recolour(pixels[index], curves)
            samples.append(np.column_stack([np.full(len(rows), index), rows]))
            sources.append(images)
        table = np.concatenate(samples)
        targets, regions = table[table[:, 6] == 0], table[table[:, 6] > 0]
        labels = {
            "bboxes_labels": torch.from_numpy(targets[:, :6].astype(np.float32)),
            "ignored_labels": torch.from_numpy(regions[:, :6].astype(np.float32)),
        }
        if self.masks:
            labels["masks"] = torch.from_numpy(self.masks(targets[:, 7:]))
        return {
            "inputs": torch.from_numpy(pixels).permute(0, 3, 1, 2),
            "data_samples": labels,
            "sources": sources,
            **({"colour_curves": torch.from_numpy(np.stack(left))} if left else {}),
        }

    def _tile(self, image: int) -> Tile:
        return Tile(self.cache[image], self.rows[self.starts[image] : self.starts[image + 1]])


class ScoringBatches(_Batches):
    """Each image is centred in its own smallest input, so its result cannot depend on its batch."""

    def __init__(self, annotations: Annotations, img_size: int) -> None:
        super().__init__(annotations, img_size)
        self.shapes = input_sizes(self.cache.sizes)

    def order(self, batch_size: int, rank: int = 0, world_size: int = 1) -> list[list[int]]:
        """One process's batches, each of images with the same input shape."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for image in range(rank, len(self), world_size):
            groups.setdefault(tuple(self.shapes[image].tolist()), []).append(image)
        return [
            group[i : i + batch_size] for group in groups.values() for i in range(0, len(group), batch_size)
        ]

    def __getitem__(self, images: list[int]) -> dict[str, Any]:
        width, height = self.shapes[images[0]].tolist()
        pixels, split = np.empty((len(images), height, width, 3), np.uint8), self.annotations
        metas = [
            {
                "img_id": split.image_ids[image].item(),
                "img_path": str(split.path(image)),
                **letterbox(self.cache[image], out, tuple(split.sizes[image].tolist())),
            }
            for out, image in zip(pixels, images, strict=True)
        ]
        return {"inputs": torch.from_numpy(pixels).permute(0, 3, 1, 2), "metas": metas}
