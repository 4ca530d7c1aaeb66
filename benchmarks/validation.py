"""Times a validation pass beside Ultralytics', with the same trained weights, images and threads.

    python benchmarks/validation.py WEIGHTS.pt DATA [--config yolo11n.py] [--sizes 320 640]

Both are timed as in training: the model and its loader already exist. They take turns after a first pass.
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
from copies import write_copies
from peer import PEER, admit

from pedestrian_ext.engine import PedestrianRunner
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.machine import keep_freed_memory

BATCH = 16


def ours(args, job, size, scratch):
    settings = {"data_root": job["coco"], "img_size": size, "batch_size": BATCH, "load_from": args.weights}
    runner = PedestrianRunner(load_config(args.config, settings))
    runner._prepare_training()
    runner._restore(scratch / "absent")
    return lambda: runner.val_loop.run()["paper/ap50"]


def theirs(args, job, size, scratch):
    from ultralytics import YOLO
    from ultralytics.models.yolo.detect import DetectionValidator

    options = {"data": job["yaml"], "imgsz": size, "batch": 2 * BATCH, "rect": True, "plots": False}
    validator = DetectionValidator(args=options | {"project": str(scratch), "model": args.weights})
    validator()
    network = YOLO(args.weights).model.fuse()
    return lambda: validator(model=network)["metrics/mAP50(B)"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weights", metavar="WEIGHTS.pt", help="trained by Ultralytics")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--config", default="yolo11n.py")
    parser.add_argument("--peer", default=PEER, metavar="FOLDER")
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 640])
    parser.add_argument("--turns", type=int, default=3)
    args, threads = parser.parse_args(), torch.get_num_threads()
    keep_freed_memory()  # as in our training. The peer gains from it too.
    with tempfile.TemporaryDirectory() as name:
        admit(args.peer, name)
        os.environ["PEDEXT_CACHE"] = name
        job = write_copies(args.data, Path(name), train=BATCH)
        print(
            "| Size | Seconds: ours / Ultralytics | Ratio | AP50, each by its own rule |\n|---|---|---|---|"
        )
        for size in args.sizes:
            with contextlib.redirect_stdout(io.StringIO()):
                sides = [side(args, job, size, Path(name)) for side in (ours, theirs)]
            seconds, scores = [[], []], [side() for side in sides]
            for side, times in [*zip(sides, seconds, strict=True)] * args.turns:
                torch.set_num_threads(threads)  # Ultralytics leaves a core unused.
                started = time.perf_counter()
                side()
                times.append(time.perf_counter() - started)
            a, b = map(statistics.median, seconds)
            print(
                f"| {size} | {a:.2f} / {b:.2f} | {b / a:.2f}x | {scores[0]:.3f} / {scores[1]:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
