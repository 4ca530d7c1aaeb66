"""Trains one of Ultralytics' models from scratch at its defaults, and scores it as a row for a leaderboard.

python benchmarks/peer_accuracy.py DATA yolo11n --out work_dirs/peers/yolo11n

A training that is already in the folder is only scored.
"""

import argparse
import json
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from copies import write_copies
from peer import PEER, admit

from pedestrian_ext.cli import main as pedext
from pedestrian_ext.data import open_dataset

BEST = "weights/best.pt"


@cache
def scratch() -> tempfile.TemporaryDirectory:
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory()


def ultralytics(peer: Path) -> ModuleType:
    admit(peer, scratch().name, verbose=True)
    import ultralytics

    return ultralytics


def train(model, yaml: str, args: argparse.Namespace) -> None:
    threads, marks = torch.get_num_threads(), []
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))  # It leaves a core unused.
    for event in "on_train_epoch_start", "on_train_epoch_end":
        model.add_callback(event, lambda _: marks.append(time.perf_counter()))
    options = {"imgsz": args.size, "epochs": args.epochs, "seed": args.seed, "exist_ok": True}
    model.train(data=yaml, project=args.out.parent, name=args.out.name, plots=False, **options)
    print(f"Trained for {sum(marks[1::2]) - sum(marks[::2]):.0f} s, without validation.")


def trained(folder: Path, peer: Path = PEER):
    model = ultralytics(peer).YOLO(folder / BEST)
    if model.ckpt["epoch"] != -1:  # Its mark of a finished training.
        sys.exit(f"The training in {folder} was cut short. Train in a new folder.")
    return model


def detect(model, image: Path | np.ndarray, size: int, nms_free: bool = False) -> tuple[np.ndarray, ...]:
    """Boxes, scores and labels, with the threshold and the limit of our own scoring."""
    head = {"nms": False} if nms_free else {}
    [found] = model(image, imgsz=size, conf=0.001, max_det=1000, verbose=False, **head)
    rows = found.boxes.data.cpu().numpy()
    return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--nms-free", action="store_true", help="score YOLO26's one-to-one head")
    parser.add_argument("--peer", default=PEER)
    args = parser.parse_args()

    folder, head = ("scored-nms-free", ", NMS-free") if args.nms_free else ("scored", "")
    if (args.out / folder).exists():
        sys.exit(f"It is already scored, in {args.out / folder}.")
    val, results = open_dataset(args.data).split("val"), []
    model = ultralytics(args.peer).YOLO(f"{args.model}.yaml")
    if args.nms_free and not model.model.yaml.get("end2end"):
        sys.exit(f"{args.model} has no NMS-free head.")
    if not (args.out / BEST).exists():
        train(model, write_copies(args.data, Path(scratch().name))["yaml"], args)
    model = trained(args.out, args.peer)
    for image, image_id in enumerate(val.image_ids.tolist()):
        found = (column.tolist() for column in detect(model, val.path(image), args.size, args.nms_free))
        for (x1, y1, x2, y2), score, label in zip(*found, strict=True):
            result = {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            results.append({"image_id": image_id, "category_id": val.category_ids[label], **result})
    (file := args.out / "results.json").write_text(json.dumps(results))
    name = f"Ultralytics {args.model.replace('yolo', 'YOLO')}{head}"
    options = ["--split", "val", "--protocol", "coco,crowdhuman", "--save", str(args.out / folder)]
    sys.exit(pedext(["score", args.data, str(file), *options, "--name", name]))


if __name__ == "__main__":
    main()
