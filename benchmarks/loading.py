"""Times what one loader worker does, beside Ultralytics': whole mosaic batches, with no network.

    python benchmarks/loading.py DATA [--sizes 320 640 1024] [--images 320]

Multiply by the number of workers for the most that a GPU can be fed. The sides take turns after a first pass.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
from copies import write_copies
from peer import PEER, admit

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.loading.augment import Augmentation
from pedestrian_ext.data.loading.batches import BatchKey, EpochOrder, TrainBatches
from pedestrian_ext.engine.machine import keep_freed_memory

BATCH = 16
Load = Callable[[BatchKey], object]


def ours(job: dict, size: int, for_gpu: bool) -> Load:
    split = open_dataset(job["coco"]).split("train")
    return TrainBatches(split, size, Augmentation(), 100, 0, leave_colours=for_gpu).__getitem__


def theirs(job: dict, size: int, cache: str | bool) -> Load:
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(job["yaml"])
    dataset = build_yolo_dataset(
        get_cfg(overrides={"imgsz": size, "cache": cache}), data["train"], BATCH, data
    )
    return lambda key: dataset.collate_fn([dataset[image] for image in key.images])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--peer", default=PEER, metavar="FOLDER")
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 640, 1024])
    parser.add_argument("--images", type=int, default=320)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--recolour", action="store_true", help="in our worker, as where the GPU cannot")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as scratch:
        admit(args.peer, scratch)
        os.environ["PEDEXT_CACHE"] = scratch
        job = write_copies(args.data, Path(scratch), train=args.images, val=1)
        print("| Size | Ours, images per second | Ultralytics | With its cache |\n|---|---|---|---|")
        for size in args.sizes:
            rates = {
                side: []
                for side in (
                    ours(job, size, not args.recolour),
                    theirs(job, size, False),
                    theirs(job, size, "ram"),
                )
            }
            order = EpochOrder(job["images"], BATCH, 0)
            for epoch in range(1 + args.turns):
                order.epochs = [epoch]
                for load, found in rates.items():
                    started = time.perf_counter()
                    for key in order:
                        load(key)
                    found.append(job["images"] / (time.perf_counter() - started))
            own, *others = (statistics.median(found[1:]) for found in rates.values())
            print(f"| {size} | {own:.0f} |", *(f"{rate:.0f} ({own / rate:.1f}x) |" for rate in others))


if __name__ == "__main__":
    main()
