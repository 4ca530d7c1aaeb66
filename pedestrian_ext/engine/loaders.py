"""PyTorch's loaders around our batches, and a batch's way to the GPU."""

from collections.abc import Iterable
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import get_dist_info, get_world_size
from torch.utils.data import DataLoader

from pedestrian_ext.data.loading.batches import EpochOrder, ScoringBatches, TrainBatches
from pedestrian_ext.data.loading.sharing import ThroughPipe, quiet_worker, shared_memory_holds
from pedestrian_ext.models.layers import gpu_kernels


def training_loader(
    batches: TrainBatches, order: EpochOrder, cfg: Config, workers: int, start_method: str | None, device: str
) -> DataLoader:
    if not workers:
        return _loader(batches, order, device)
    # Each worker keeps two batches ready, and the other processes on this node need as much.
    in_flight = 2 * (workers + 1) * cfg.batch_size * 3 * cfg.img_size**2 * get_world_size()
    return _loader(
        batches,
        order,
        device,
        num_workers=workers,
        collate_fn=None if shared_memory_holds(2 * in_flight) else ThroughPipe,
        worker_init_fn=quiet_worker,
        multiprocessing_context=start_method,
    )


def scoring_loader(batches: ScoringBatches, batch_size: int, device: str) -> DataLoader:
    """Scoring only copies cached pixels, which is not worth a process."""
    return _loader(batches, batches.order(batch_size, *get_dist_info()), device)


def on_gpu(batch: dict, aside: torch.cuda.Stream) -> dict:
    """Copies the images, and changes their colours, while the step before is still running."""
    with torch.cuda.stream(aside):
        images = batch["inputs"].cuda(non_blocking=True)
        if (curves := batch.pop("colour_curves", None)) is not None:
            gpu_kernels.load("colour").recolour(images, curves.cuda(non_blocking=True))
    torch.cuda.current_stream().wait_stream(aside)
    images.record_stream(torch.cuda.current_stream())
    return batch | {"inputs": images}


def _loader(batches: Any, order: Iterable, device: str, **workers: Any) -> DataLoader:
    return DataLoader(
        batches,
        batch_size=None,
        sampler=order,
        pin_memory=device == "cuda",
        generator=torch.Generator(),  # Else starting the workers would draw from the model's generator.
        **workers,
    )
