"""Trains one of Ultralytics' models from scratch at its defaults, and scores it as a row for a leaderboard.

python benchmarks/peer_accuracy.py DATA yolo11n --out work_dirs/peers/yolo11n

A training that is already in the folder is only scored.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
from copies import write_copies

from pedestrian_ext.cli import main as pedext
from pedestrian_ext.data import open_dataset


def train(model, yaml: str, args: argparse.Namespace) -> None:
    threads, marks = torch.get_num_threads(), []
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # It leaves a core unused.
    for event in "on_train_epoch_start", "on_train_epoch_end":
        model.add_callback(event, lambda _: marks.append(time.perf_counter()))
    options = {"imgsz": args.size, "epochs": args.epochs, "seed": args.seed, "exist_ok": True}
    model.train(data=yaml, project=args.out.parent, name=args.out.name, plots=False, **options)
    print(f"Trained for {sum(marks[1::2]) - sum(marks[::2]):.0f} s, without validation.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer", default=Path(__file__).parents[1] / ".venv/peer")
    args = parser.parse_args()

    val, results = open_dataset(args.data).split("val"), []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=scratch)
        sys.path.append(str(args.peer))
        from ultralytics import YOLO

        if not (best := args.out / "weights/best.pt").exists():
            train(YOLO(f"{args.model}.yaml"), write_copies(args.data, Path(scratch))["yaml"], args)
        model = YOLO(best)
        for image, image_id in enumerate(val.image_ids.tolist()):
            [found] = model(val.path(image), imgsz=args.size, conf=0.001, max_det=1000, verbose=False)
            for x1, y1, x2, y2, score, label in found.boxes.data.tolist():
                result = {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
                results.append({"image_id": image_id, "category_id": val.category_ids[int(label)], **result})
    (file := args.out / "results.json").write_text(json.dumps(results))
    saving = ["--save", str(args.out / "scored"), "--name", f"Ultralytics {args.model}"]
    sys.exit(
        pedext(["score", args.data, str(file), "--split", "val", "--protocol", "coco,crowdhuman", *saving])
    )


if __name__ == "__main__":
    main()
