"""Times whole training epochs, loading included, beside other trainers.

    make benchmark DATA=folder
    python benchmarks/training.py [DATA] [--models yolo11n] [--against ultralytics mmyolo] [--sizes 320]

Without DATA, the images are generated. Each trainer has a process of its own, with the same threads, batch
and images. On a CPU they take turns epoch by epoch. The schedule is long, so mosaic is on. Validation and
checkpoints are not timed. The first epoch is shown apart: it includes the start, the peer's compiling and
our decoding of the images. Peak memory is the GPU's, else the main process's. This needs Linux or macOS.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from copies import write_copies
from peer import PEER

from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.files import cache_dir
from pedestrian_ext.precision import fastest_precision

SCHEDULE = 100
MMYOLO = ("yolov5n", "yolov6n", "yolov7-tiny", "yolov8n", "rtmdet-tiny")
ULTRALYTICS = ("yolo11n", "yolov8n", "yolov9t", "rt-detr-l", "fa-yolo")
PEERS = {
    "ultralytics": ULTRALYTICS,
    "ultralytics-best": ULTRALYTICS,
    "mmyolo": MMYOLO,
    "literal": ("yolo-rad",),
}
MODELS = (
    *MMYOLO,
    "yolov9t",
    "yolo11n",
    "yolo-world-n",
    "rt-detr-l",
    "ssd512",
    "detr",
    "faster-rcnn",
    "mask-rcnn",
)
COLUMNS = (
    *("Model", "Size", "Batch", "Peer", "Images per second", "Ratio", "Start and first epoch, s"),
    *("Peak memory, GB", "Our wait for data", "Our GFLOP/s"),
)


class Trainer:
    def __init__(self, side: str, job: dict, scratch: Path) -> None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        ours, theirs = os.pipe()
        job = job | {
            "side": side,
            "module": side.partition("-")[0],
            "out": str(folder / "run"),
            "pipe": theirs,
            "scratch": str(scratch),
        }
        env = {"PEDEXT_CACHE": str(folder)}
        env["NUMBA_CACHE_DIR"] = str(cache_dir("kernels"))  # These are compiled once on a machine.
        self.log, self.reports, self.epochs = folder / "log", os.fdopen(ours), []
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "trainers", json.dumps(job)],
                cwd=Path(__file__).parent,
                env=os.environ | env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
                start_new_session=True,
            )
        os.close(theirs)
        self._await_epoch()

    def run_epoch(self) -> None:
        os.write(self.process.stdin.fileno(), b"\n")
        self._await_epoch()

    def _await_epoch(self) -> None:
        if not (line := self.reports.readline()):
            sys.exit(self.log.read_text())
        self.epochs.append(json.loads(line))

    def median(self, key: str) -> float:
        return statistics.median(epoch[key] for epoch in self.epochs[1:])


def describe_machine(precision: str | None) -> str:
    """With the throughput of a convolution wide enough to do nothing but multiply, forward and backward."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    precision = precision or fastest_precision(device)
    dtype = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    conv = torch.nn.Conv2d(256, 256, 3, padding=1, bias=False).to(
        device, dtype, memory_format=torch.channels_last
    )
    x = torch.randn(256 if device == "cuda" else 8, 256, 40, 40).to(
        device, dtype, memory_format=torch.channels_last
    )
    x.requires_grad_()
    seconds = []
    for _ in range(8):
        started = time.perf_counter()
        torch.autograd.grad(conv(x), (x, conv.weight), x)[1].sum().item()
        seconds.append(time.perf_counter() - started)
    name = torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} CPU threads"
    rate = 3 * 2 * 9 * 256 * x.numel() / min(seconds) / 1e9
    return f"{name}, {precision}: a wide convolution reaches {rate:.0f} GFLOP/s."


def rows(job: dict, peers: list[str], epochs: int, scratch: Path) -> list[list[str]]:
    trainers = {}
    # A GPU's trainer would keep its memory and go on loading while it waited for its turn.
    for group in [[side] for side in ("ours", *peers)] if torch.cuda.is_available() else [["ours", *peers]]:
        trainers |= {side: Trainer(side, job, scratch) for side in group}
        for side in group * epochs:
            time.sleep(len(group) > 1)  # The trainer before may still be writing its checkpoint.
            trainers[side].run_epoch()
        for side in group:
            trainers[side].process.communicate()
    ours, table = trainers["ours"], []
    for peer in peers or [None]:
        sides = [ours, trainers[peer]] if peer else [ours]
        rates = [side.epochs[0].get("images", job["images"]) / side.median("seconds") for side in sides]
        cells = [
            " / ".join(f"{rate:.1f}" for rate in rates),
            f"{rates[0] / rates[1]:.2f}x" if peer else "",
            " / ".join(f"{side.epochs[0]['seconds']:.0f}" for side in sides),
            " / ".join(f"{side.epochs[-1]['peak'] / 1e9:.2f}" for side in sides),
            f"{ours.median('waited') / ours.median('seconds'):.0%}",
            f"{3 * ours.median('gflops') * rates[0]:.0f}",  # The backward pass costs two forward ones.
        ]
        table.append([job["model"], str(job["size"]), str(job["batch"]), peer or "", *cells])
    return table


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", metavar="DATA")
    parser.add_argument("--peer", default=PEER, metavar="FOLDER", help="where Ultralytics is installed")
    parser.add_argument("--models", nargs="+", default=["yolo11n", "yolov8n"], help="configs, or 'baselines'")
    parser.add_argument(
        "--against", nargs="*", choices=PEERS, default=["ultralytics"], help="where it has the model"
    )
    parser.add_argument("--sizes", nargs="+", type=int, default=[320, 640])
    parser.add_argument("--batches", nargs="+", type=int, default=[16])
    parser.add_argument("--epochs", type=int, default=2, help="timed epochs, after the first")
    parser.add_argument("--images", type=int, help="in an epoch, repeated if DATA has fewer")
    parser.add_argument("--people", type=int, help="per generated image")
    parser.add_argument("--precision", choices=["fp32", "bf16", "fp16"], help="ours")
    parser.add_argument("--out", type=Path, help="also write the table to this file")
    args, lines = parser.parse_args(), []

    def show(line: str) -> None:
        print(line, flush=True)
        lines.append(f"{line}\n")
        if args.out:
            args.out.write_text("".join(lines))

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        data = args.data or write_dataset(
            scratch / "generated", args.images or 320, 16, (1280, 720), args.people
        )
        job = write_copies(str(data), scratch, train=args.images, val=16)
        job |= {"peer": str(Path(args.peer).resolve()), "precision": args.precision, "schedule": SCHEDULE}
        show(f"{describe_machine(args.precision)} {job['images']} images. Cells are ours / the peer's.\n")
        show(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        models = MODELS if args.models == ["baselines"] else args.models
        for model, size, batch in itertools.product(models, args.sizes, args.batches):
            peers = [peer for peer in args.against if model in PEERS[peer]]
            for row in rows(
                job | {"model": model, "size": size, "batch": batch}, peers, args.epochs, scratch
            ):
                show(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
