"""Scores tiled prediction on 4K mosaics, each made of 36 of a dataset's 16:9 val images.

    python benchmarks/tiles.py MODEL DATA [--tiles 320 640 960] [--keep FOLDER]

"Each piece alone" runs the model on the 36 pieces one by one, which is what perfect tiles would give.
A duplicate is a second box, at the default threshold, whose best match is a person who already has one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

from pedestrian_ext import Detector
from pedestrian_ext.data import Annotations, open_dataset
from pedestrian_ext.data.fitting import read_fitted
from pedestrian_ext.evaluation import Detections, score
from pedestrian_ext.inference.network import Found

SIDE, WIDTH, HEIGHT = 6, 640, 360
CORNERS = [(x * WIDTH, y * HEIGHT) for y in range(SIDE) for x in range(SIDE)]


def write_mosaics(val: Annotations, folder: Path) -> Annotations:
    wide = np.flatnonzero(np.abs(val.sizes[:, 0] / val.sizes[:, 1] - WIDTH / HEIGHT) < 0.05)
    wide, images, rows = np.random.default_rng(0).permutation(wide), [], []
    for number in range(len(wide) // SIDE**2):
        canvas = np.empty((SIDE * HEIGHT, SIDE * WIDTH, 3), np.uint8)
        for image, (x, y) in zip(wide[number * SIDE**2 :], CORNERS, strict=False):
            canvas[y : y + HEIGHT, x : x + WIDTH] = read_fitted(val.path(image), WIDTH, HEIGHT)
            own = val.rows(image)
            corners = val.boxes[own].reshape(-1, 2, 2) / val.sizes[image] * (WIDTH, HEIGHT) + (x, y)
            for (near, far), label, ignored in zip(corners, val.labels[own], val.ignored[own], strict=True):
                row = {"image_id": number, "category_id": max(int(label), 0), "iscrowd": int(ignored)}
                rows.append({"id": len(rows), "bbox": [*near, *(far - near)], **row})
        cv2.imwrite(str(folder / f"{number}.jpg"), canvas)
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 3840, "height": 2160})
    categories = [{"id": label, "name": name} for label, name in enumerate(val.classes)]
    (folder / "val.json").write_text(
        json.dumps({"images": images, "annotations": rows, "categories": categories})
    )
    return open_dataset(folder / "val.json").split("val")


def by_pieces(detector: Detector, path: Path) -> Found:
    image = cv2.imread(str(path))
    results = detector([image[y : y + HEIGHT, x : x + WIDTH] for x, y in CORNERS])
    moved = [f._replace(boxes=f.boxes + corner * 2) for f, corner in zip(results, CORNERS, strict=True)]
    return Found(*map(np.concatenate, zip(*moved, strict=True)))


def report(name: str, truth: Annotations, results: list[Found], threshold: float) -> None:
    images = np.repeat(np.arange(len(truth)), [len(found.scores) for found in results])
    detections = Detections(images, *map(np.concatenate, zip(*results, strict=True)))
    scores, people, duplicates = score(truth, detections, "coco")["coco"], 0, 0
    for image, found in enumerate(results):
        targets = truth.boxes[truth.rows(image)][~truth.ignored[truth.rows(image)]]
        boxes = found.boxes[found.scores >= threshold]
        iou, matches = box_iou(torch.tensor(boxes).double(), torch.tensor(targets)).max(1)
        hit = len(matches[iou >= 0.5].unique())
        people, duplicates = people + hit, duplicates + int((iou >= 0.5).sum()) - hit
    shown = np.count_nonzero(detections.scores >= threshold)
    print(f"| {name} | {100 * scores['ap50']:.1f} | {shown} | {people} | {duplicates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--tiles", type=int, nargs="+", default=[320, 640, 960])
    parser.add_argument("--keep", type=Path, help="an existing folder for the mosaics")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        truth = write_mosaics(open_dataset(args.data).split("val"), args.keep or Path(scratch))
        paths, threshold = list(map(truth.path, range(len(truth)))), Detector(args.model).threshold
        print(f"{len(truth)} mosaics, {np.count_nonzero(~truth.ignored)} people")
        print("| | AP50 | Boxes | People found | Duplicates |")
        plain = Detector(args.model, 0.01)
        report("Whole image", truth, plain(paths), threshold)
        for tile in args.tiles:
            report(f"--tile {tile}", truth, Detector(args.model, 0.01, tile=tile)(paths), threshold)
        report("Each piece alone", truth, [by_pieces(plain, path) for path in paths], threshold)


if __name__ == "__main__":
    main()
