"""Times the whole command `pedext leaderboard`, on generated runs in a temporary folder.

    python benchmarks/leaderboard.py runs [--runs 200] [--datasets 2]
    python benchmarks/leaderboard.py interval [--images 4370] [--protocol coco]

`runs` has two seeds of each variant, 300 epochs of history each, and is timed with its intervals cached.
`interval` compares two runs on a split of CrowdHuman's size and format, with nothing cached.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pedestrian_ext.data import Annotations, Dataset, open_dataset
from pedestrian_ext.evaluation import Detections, default_protocols, score, write_results
from pedestrian_ext.evaluation.boxes import to_xywh


def write_run(
    folder: Path, dataset: Dataset, found: Detections, name: str, seed: int = 0, **settings: Any
) -> dict[str, Any]:
    """The record and predictions of a run that found these detections. Its history and costs are made up."""
    val = dataset.split("val")
    settings = {"data_root": str(dataset.root), "img_size": 640, "epochs": 3, "best_by": "coco/ap"} | settings
    metrics = score(val, found, settings.get("protocols") or default_protocols(dataset.protocol), curves=True)
    final = {f"{p}/{key}": v for p in metrics for key, v in metrics[p].items() if isinstance(v, float)}
    cost = 1 + sum(name.encode()) * 37 % 101 / 10
    history = [
        {"epoch": n, "loss": 3 + cost / n**0.5, "val": {k: v * n / (n + cost) for k, v in final.items()}}
        for n in range(1, settings["epochs"] + 1)
    ]
    record = {
        "format_version": 1,
        "status": "finished",
        "name": name,
        "settings": {"label_policy": dataset.label_policy, "seed": seed, "work_dir": str(folder)} | settings,
        "seed": seed,
        "dataset": dataset.describe(),
        "hardware": {"cpu": "A made-up CPU", "threads": 2},
        "parameters": int(1e6 * cost),
        "gflops": 3 * cost,
        "timings": {"train_seconds": 600 * cost},
        "history": history,
        "best": {"epoch": len(history), "split": "val"},
        "metrics_split": "val",
        "metrics": metrics,
        "latency": {"ms": 4 * cost, "machine": "A made-up CPU"},
    }
    write_results(folder / "predictions.json", val, found)
    (folder / "run.json").write_text(json.dumps(record, indent=1))
    return record


def write_crowdhuman(folder: Path, truth: Annotations) -> Dataset:
    folder.mkdir(parents=True)
    boxes, lines = to_xywh(truth.boxes).tolist(), []
    for image in range(len(truth)):
        rows = range(len(boxes))[truth.rows(image)]
        tagged = [
            {"tag": "mask" if truth.ignored[r] else "person"}
            | dict.fromkeys(("fbox", "vbox", "hbox"), boxes[r])
            for r in rows
        ]
        lines.append(json.dumps({"ID": str(image), "gtboxes": tagged}) + "\n")
    (folder / "annotation_val.odgt").write_text("".join(lines))
    sizes = {str(image): size[::-1] for image, size in enumerate(truth.sizes.tolist())}
    (folder / "id_hw_val.json").write_text(json.dumps(sizes))
    return open_dataset(folder)


def jittered(found: Detections, pixels: float, seed: int) -> Detections:
    shifts = np.random.default_rng(seed).normal(0, pixels, (len(found), 2))
    return replace(found, boxes=(found.boxes + np.tile(shifts, 2)).astype(np.float32).astype(np.float64))


def prepare(args: argparse.Namespace, root: Path) -> None:
    from scoring import generate

    if args.job == "interval":
        truth, found = generate(args.images)
        dataset = write_crowdhuman(root / "data", truth)
        for seed in range(2):
            write_run(root / "runs" / str(seed), dataset, jittered(found, 1 + seed, seed), f"variant {seed}")
        print(f"{len(truth):,} images, {(~truth.ignored).sum():,} people, {len(found):,} detections a run")
        return
    for number in range(args.datasets):
        truth, found = generate(20 + number)
        dataset, found = write_crowdhuman(root / f"data-{number}", truth), found[found.scores > 0.05]
        for run in range(args.runs // args.datasets):
            variant, seed = divmod(run, 2)
            own = jittered(found, 1 + variant / 8, run)
            write_run(root / "runs" / f"{number}-{run}", dataset, own, f"variant {variant}", seed, epochs=300)


def timed(args: argparse.Namespace, root: Path, cache: Path) -> float:
    command = [sys.executable, "-m", "pedestrian_ext", "leaderboard", root / "runs", "--out", root / "out"]
    command += ["--baseline", "variant 0", "--protocol", args.protocol, "--json"]
    environment, started = os.environ | {"PEDEXT_CACHE": str(cache)}, time.perf_counter()
    report = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.perf_counter() - started
    found = [d for table in report["tables"] for row in table["rows"] for d in row["differences"].values()]
    assert found and all(difference["low"] is not None for difference in found)
    print(f"{len(found)} intervals and {len(report['figures'])} figure files", end=", ")
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["runs", "interval"])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--datasets", type=int, default=2)
    parser.add_argument("--images", type=int, default=4370)
    parser.add_argument("--protocol", default="coco")
    parser.add_argument("--keep", type=Path, help="generate the runs here, or reuse those that are here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        top = (arguments.keep or Path(scratch)).absolute()
        os.environ["PEDEXT_CACHE"] = str(Path(scratch, "generating"))
        if not (top / "runs").exists():
            prepare(arguments, top)
        for state in "nothing cached", "cached":
            print(f"{state}: {timed(arguments, top, Path(scratch, 'cache')):.1f} s", flush=True)
