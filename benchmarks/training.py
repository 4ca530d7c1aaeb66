"""Times whole training epochs, loading included, beside Ultralytics at its defaults.

    make benchmark DATA=folder
    python benchmarks/training.py [DATA] --peer FOLDER [--models yolo11n] [--sizes 320] [--epochs 2]

FOLDER holds Ultralytics, installed apart. Without DATA, the images are generated. Each side runs in a process
of its own, with the same threads, batch, optimiser and images, through the first epochs of a 100-epoch
schedule, so mosaic is on. Validation and checkpoints are not timed. The first epoch is a warm-up: it is shown
apart, and ours includes decoding the images. Peak memory needs Linux or macOS.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH, SCHEDULE = 16, 100


class Enough(Exception):
    """Ends a long schedule after the timed epochs."""


class Stopwatch:
    def __init__(self, epochs: int) -> None:
        self.epochs, self.seconds, self.started = epochs, [], time.perf_counter()

    def start(self, *_: object) -> None:
        if self.seconds:  # The first epoch's time includes setting up.
            self.started = time.perf_counter()

    def stop(self, *_: object) -> None:
        self.seconds.append(time.perf_counter() - self.started)
        if len(self.seconds) > self.epochs:
            raise Enough


def train_ours(job: dict, watch: Stopwatch) -> None:
    from mmengine.hooks import Hook

    from pedestrian_ext.engine import PedestrianRunner
    from pedestrian_ext.engine.configs import load_config

    settings = {"img_size": job["size"], "batch_size": BATCH, "epochs": SCHEDULE, "val_interval": SCHEDULE}
    places = {"data_root": job["data"], "work_dir": job["out"]}
    runner = PedestrianRunner(load_config(f"{job['model']}.py", settings | places))
    hook = Hook()
    hook.before_train_epoch, hook.after_train_epoch = watch.start, watch.stop
    runner.register_hook(hook)
    runner.train()


def train_peer(job: dict, watch: Stopwatch) -> None:
    import torch

    threads = torch.get_num_threads()
    sys.path.append(job["peer"])
    from ultralytics import YOLO

    model = YOLO(f"{job['model']}.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # It leaves a core unused.
    model.add_callback("on_train_epoch_start", watch.start)
    model.add_callback("on_train_epoch_end", watch.stop)
    same = {"imgsz": job["size"], "batch": BATCH, "epochs": SCHEDULE, "optimizer": "SGD"}
    model.train(data=job["yaml"], project=job["out"], val=False, save=False, plots=False, **same)


def work(job: dict) -> None:
    watch = Stopwatch(job["epochs"])
    try:
        (train_ours if job["side"] == "ours" else train_peer)(job, watch)
    except Enough:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        Path(job["result"]).write_text(json.dumps({"seconds": watch.seconds, "peak": peak}))


def write_for_peer(data: str, folder: Path) -> int:
    """Copies a dataset into Ultralytics' layout, which has no ignore regions. Returns the training images."""
    from pedestrian_ext.data import open_dataset

    dataset = open_dataset(data).for_training()
    for name in "train", "val":
        split = dataset.split(name)
        for kind in "images", "labels":
            (folder / kind / name).mkdir(parents=True)
        for image in range(len(split)):
            shutil.copyfile(
                split.path(image), folder / "images" / name / f"{image}{split.path(image).suffix}"
            )
            rows = split.rows(image)
            targets = ~split.ignored[rows]
            corners = (split.boxes[rows][targets].reshape(-1, 2, 2) / split.sizes[image]).clip(0, 1)
            lines = [
                " ".join(map(str, [label, *(near + far) / 2, *(far - near)]))
                for label, (near, far) in zip(split.labels[rows][targets], corners, strict=True)
            ]
            (folder / "labels" / name / f"{image}.txt").write_text("\n".join(lines))
    layout = {"path": str(folder), "train": "images/train", "val": "images/val", "names": dataset.classes}
    (folder / "data.yaml").write_text(json.dumps(layout))
    return len(dataset.split("train"))


def measure(job: dict, scratch: Path) -> dict:
    out = Path(tempfile.mkdtemp(dir=scratch))
    job = job | {"out": str(out / "run"), "result": str(out / "result.json")}
    env = {"PEDEXT_CACHE": str(out / "cache"), "YOLO_CONFIG_DIR": str(scratch), "YOLO_OFFLINE": "true"}
    command = [sys.executable, __file__, "--job", json.dumps(job)]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return json.loads((out / "result.json").read_text())


def compare(args: argparse.Namespace, scratch: Path) -> None:
    from pedestrian_ext.data.generated import write_dataset

    data = args.data or str(write_dataset(scratch / "generated", 320, 16, (1280, 720), args.people))
    images = write_for_peer(data, scratch / "peer")
    job = {"data": data, "yaml": str(scratch / "peer/data.yaml"), "peer": args.peer, "epochs": args.epochs}
    print(f"{images} images, batch {BATCH}. Each cell gives ours, then Ultralytics.\n")
    print("| Model | Size | Images per second | Ratio | Start and first epoch, s | Peak memory, GB |")
    print("|---|---|---|---|---|---|")
    for model in args.models:
        for size in args.sizes:
            sides = [
                measure(job | {"side": side, "model": model, "size": size}, scratch)
                for side in ("ours", "peer")
            ]
            rates = [images / statistics.median(side["seconds"][1:]) for side in sides]
            cells = [
                " / ".join(f"{rate:.1f}" for rate in rates),
                f"{rates[0] / rates[1]:.2f}x",
                " / ".join(f"{side['seconds'][0]:.0f}" for side in sides),
                " / ".join(f"{side['peak'] / 1e9:.1f}" for side in sides),
            ]
            print(f"| {model} | {size} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--peer", default=".venv/peer", metavar="FOLDER")
    parser.add_argument("--models", nargs="+", default=["yolo11n", "yolov8n"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 640])
    parser.add_argument("--epochs", type=int, default=1, help="timed epochs, after the first")
    parser.add_argument("--people", type=int, help="per generated image")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        return work(args.job)
    with tempfile.TemporaryDirectory() as scratch:
        return compare(args, Path(scratch))


if __name__ == "__main__":
    main()
