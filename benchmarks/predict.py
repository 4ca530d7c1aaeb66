"""Times JPEG file to boxes beside Ultralytics, on the same weights and threads, and scores both sides.

    python benchmarks/predict.py WEIGHTS DATA PICTURE [--peer FOLDER] [--sizes 320 640] [--work-dir D]

WEIGHTS is a .pt file that Ultralytics trained on the dataset DATA, and FOLDER holds Ultralytics, installed
apart. PICTURE, an image or a video's first frame, is saved as the 720p and 4K JPEGs that are timed.
Ultralytics' exports get the smallest input that holds 16:9, which is their fastest, and its PyTorch weights
get every core and the better of batch 1 and 8. The sides take turns, and each figure is a median over turns.
With --work-dir the models are kept, so --parts can repeat one measurement.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from copies import write_copies
from peer import PEER, admit

from pedestrian_ext import Detector
from pedestrian_ext.data import open_dataset
from pedestrian_ext.evaluation import Detections, score
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.inference.threads import core_count

PICTURES = {"720p": (1280, 720), "4K": (3840, 2160)}
THRESHOLD, FOLDER, SINGLES = 0.25, 16, 5
PEDEXT = [sys.executable, "-m", "pedestrian_ext"]
# By name: the file, and the options of loading or exporting it.
OURS = {
    "checkpoint": ("ours.pth", {}),
    "checkpoint, --eager": ("ours.pth", {"eager": True}),
    "ONNX": ("ours.onnx", {}),
    "OpenVINO": ("ours.xml", {}),
    "OpenVINO, --bf16": ("ours.xml", {"bf16": True}),
    "OpenVINO INT8": ("ours-int8.xml", {}),
}
PEERS = {
    "Ultralytics PyTorch": ("peer.pt", {}),
    "Ultralytics ONNX": ("peer.onnx", {"format": "onnx", "simplify": False}),
    "Ultralytics OpenVINO": ("peer_openvino_model", {"format": "openvino"}),
    "Ultralytics OpenVINO INT8": ("peer_int8_openvino_model", {"format": "openvino", "int8": True}),
}

Side = Callable[[Path | list[Path]], list]  # a file, a folder or files -> (boxes, scores, labels) of each


def rectangle(size: int) -> list[int]:
    return [-(-size * 9 // 16 // 32) * 32, size]


def prepare(args: argparse.Namespace, work: Path, size: int) -> None:
    from ultralytics import YOLO

    from pedestrian_ext.engine.commands import convert
    from pedestrian_ext.inference.export import export

    folder = work / str(size)
    folder.mkdir(exist_ok=True)
    if not (work / "data").exists():
        write_copies(args.data, work / "data", train=128, val=128)  # as many as our INT8 is calibrated on
        picture = cv2.VideoCapture(args.picture).read()[1]
        for name, shape in PICTURES.items():
            (work / name).mkdir()
            for number in range(FOLDER):
                scaled = cv2.resize(picture, shape, interpolation=cv2.INTER_CUBIC)
                cv2.imwrite(str(work / name / f"{number}.jpg"), scaled, [cv2.IMWRITE_JPEG_QUALITY, 90])
    if not (folder / "ours.pth").exists():
        convert(args.config, args.weights, folder / "ours.pth", {"img_size": size})
        shutil.copyfile(args.weights, folder / "peer.pt")
    for file, _ in OURS.values():
        if not (folder / file).exists():
            export(folder / "ours.pth", folder / file, int8_data=args.data if "int8" in file else None)
    for file, options in PEERS.values():
        if not (folder / file).exists():
            data = {"data": str(work / "data" / "data.yaml"), "split": "train"} if "int8" in file else {}
            YOLO(folder / "peer.pt").export(imgsz=rectangle(size), **options, **data)


def sides(folder: Path, size: int, threshold: float) -> dict[str, list[Side]]:
    """Each side's ways to predict. A side's time is that of its best."""
    import torch
    from ultralytics import YOLO

    def ours(detector: Detector, source: Path | list[Path]) -> list:
        if isinstance(source, list):
            return detector(source)
        return detector(sorted(source.iterdir())) if source.is_dir() else [detector(source)]

    def theirs(model: YOLO, options: dict, source: Path | list[Path]) -> list:
        if isinstance(source, list):  # As one batch, they would all be padded to a square.
            return [theirs(model, options, file)[0] for file in source]
        results = model.predict(source, conf=threshold, max_det=1000, stream=True, verbose=False, **options)
        return [(r.boxes.xyxy.numpy(), r.boxes.conf.numpy(), r.boxes.cls.numpy()) for r in results]

    def loaded(file: str, threads: int) -> YOLO:
        model = YOLO(folder / file, "detect")
        model.add_callback("on_predict_start", lambda _: torch.set_num_threads(threads))
        model.add_callback("on_predict_end", lambda _: torch.set_num_threads(core_count()))
        return model

    found: dict[str, list[Side]] = {}
    for name, (file, exported) in PEERS.items():
        ways = [{"imgsz": rectangle(size)}] if exported else [{"imgsz": size, "batch": n} for n in (1, 8)]
        # An export's runtime takes every core, and more threads for PyTorch would only get in its way.
        found[name] = [partial(theirs, loaded(file, 1 if exported else core_count()), way) for way in ways]
    for name, (file, options) in OURS.items():
        found[name] = [partial(ours, Detector(folder / file, threshold, device="cpu", **options))]
    return found


def speed(args: argparse.Namespace, work: Path, size: int) -> None:
    cases = {f"{name} image": work / name / "0.jpg" for name in PICTURES}
    cases |= {f"{name} folder": work / name for name in PICTURES}
    ways = sides(work / str(size), size, THRESHOLD)
    times: dict[tuple, list[float]] = {}
    for turn in range(args.turns):
        for case, source in cases.items():
            for name, options in ways.items():
                for way in options if source.is_dir() else options[:1]:
                    time.sleep(0.02)  # The last side's threads stop spinning.
                    if source.is_file() or turn == 0:
                        way(source)
                    for _ in range(1 if source.is_dir() else SINGLES):
                        started = time.perf_counter()
                        images = len(way(source))
                        elapsed = 1000 * (time.perf_counter() - started) / images
                        times.setdefault((name, case, way), []).append(elapsed)

    def best(name: str, case: str) -> float:
        return min(statistics.median(ms) for key, ms in times.items() if key[:2] == (name, case))

    print(f"\nMilliseconds per image at {size} px on {core_count()} threads, and the gain on the first row")
    print("| | " + " | ".join(cases) + " |")
    for name in ways:
        cells = (f"{best(name, c):.1f} ({best(next(iter(ways)), c) / best(name, c):.1f}x)" for c in cases)
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


def accuracy(args: argparse.Namespace, work: Path, size: int) -> None:
    val = open_dataset(args.data).split("val")
    print(f"\nCOCO AP50 and AP50:95 at {size} px on {len(val)} val images")
    for name, (way, *_) in sides(work / str(size), size, 0.001).items():
        results = way([val.path(image) for image in range(len(val))])
        images = np.repeat(np.arange(len(val)), [len(scores) for _, scores, _ in results])
        found = Detections(images, *map(np.concatenate, zip(*results, strict=True)))
        scores = score(val, found, "coco")["coco"]
        print(f"| {name} | {100 * scores['ap50']:.2f} | {100 * scores['ap']:.2f} |", flush=True)


def start(args: argparse.Namespace, work: Path, size: int) -> None:
    print(f"\nSeconds for the whole of pedext predict on one 720p image at {size} px, drawing included")
    for file in dict.fromkeys(file for file, _ in OURS.values()):
        command = [*PEDEXT, "predict", work / str(size) / file, work / "720p" / "0.jpg", "--overwrite"]
        seconds = []
        for _ in range(args.turns + 1):
            started = time.perf_counter()
            subprocess.run([*command, "--out", work / "out"], check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - started)
        print(f"| {file} | {statistics.median(seconds[1:]):.2f} | first: {seconds[0]:.2f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (prepare, start, speed, accuracy)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in "weights", "data", "picture":
        parser.add_argument(name)
    parser.add_argument("--peer", default=PEER)
    parser.add_argument("--config", default="yolo11n.py", help="our config of the same network")
    parser.add_argument("--sizes", type=int, nargs="+", default=[320, 640])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--work-dir", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (args.work_dir or Path(scratch)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        admit(args.peer, scratch)
        os.environ["PEDEXT_CACHE"] = str(Path(scratch, "cache"))
        os.environ["OMP_NUM_THREADS"] = str(core_count())  # Importing the peer would set it to 1.
        library("onnxruntime")  # so that the peer's imports send no telemetry either
        for size in args.sizes:
            for name in args.parts:
                parts[name](args, work, size)


if __name__ == "__main__":
    main()
