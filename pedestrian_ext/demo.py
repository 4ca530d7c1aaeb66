"""A whole run in a few minutes on a laptop: data, training, scores, drawings and a leaderboard."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pedestrian_ext.data import Annotations, Dataset, open_dataset
from pedestrian_ext.data.conversion import write_coco
from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.data.images import read_image
from pedestrian_ext.drawing import draw_boxes, write_image
from pedestrian_ext.engine import commands, run_folder
from pedestrian_ext.engine.console import say
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results, score
from pedestrian_ext.harness.latency import time_again
from pedestrian_ext.harness.leaderboard.build import build_leaderboard
from pedestrian_ext.harness.leaderboard.entries import find_entries
from pedestrian_ext.harness.leaderboard.terminal import to_terminal

MOST_IMAGES = {"train": 800, "val": 200}
PIXELS = 8000 * 224**2  # seen in all of training, which sets how long it takes
MOST_EPOCHS = 40
DRAWINGS = 12


def demo(dataset: Dataset | None, work_dir: str | None) -> Path:
    """Trains YOLO11n from scratch on generated scenes, or on a sample of a dataset. Returns the folder."""
    splits = None if dataset is None else _sample(dataset.for_training())
    folder = _new_folder(work_dir)
    if splits is None:
        say("Generating street scenes. They are drawings, so the scores say nothing about real images.")
        write_dataset(folder / "data", train=400, val=80)
        settings: dict[str, Any] = {"img_size": 192, "epochs": 15}
    else:
        for name, split in splits.items():
            write_coco(split, folder / "data" / f"{name}.json")
        epochs = min(PIXELS // (len(splits["train"]) * 256**2), MOST_EPOCHS)
        settings = {"img_size": 256, "epochs": epochs, "image_root": str(splits["train"].image_root)}
    # A step for every batch: a run this short cannot afford to sum gradients.
    recipe = {"batch_size": 8, "optim_wrapper.nominal_batch_size": 8}
    places = {"data_root": str(folder / "data"), "work_dir": str(folder / "run")}
    run = commands.train("yolo11n.py", settings | recipe | places)
    val = open_dataset(folder / "data", image_root=settings.get("image_root")).split("val")
    _draw(val, run / run_folder.PREDICTIONS, folder / "detections", generated=splits is None)
    say(f"Detections on validation images are drawn in {folder / 'detections'}")
    _compare_sizes(run, settings["img_size"], folder / "leaderboard")
    return folder


def _compare_sizes(run: Path, img_size: int, out: Path) -> None:
    """A second training would double the wait, so the second row is the same weights at half the cost."""
    say(f"\nWhat do these weights lose on smaller images, of {img_size - 64} px?")
    commands.test("yolo11n.py", run / run_folder.BEST, {"img_size": img_size - 64})
    time_again(*find_entries([run]), None)
    say("\n" + to_terminal(build_leaderboard([run], out, baseline=f"yolo11n (img_size={img_size})")))


def _new_folder(work_dir: str | None) -> Path:
    for folder in run_folder.training_folders(work_dir, "demo", resume=False):
        if not folder.exists() or not any(folder.iterdir()):
            (folder / "data").mkdir(parents=True)
            return folder
    raise InputError(f"{folder} is not empty. Give the demo a new --work-dir.")


def _sample(dataset: Dataset) -> dict[str, Annotations]:
    splits = {}
    for name, most in MOST_IMAGES.items():
        split = dataset.split(name)
        if len(split) > most:
            say(f"The demo takes {most} of the {len(split)} {name} images. pedext train uses them all.")
        splits[name] = split.take_images(np.sort(np.random.default_rng(0).permutation(len(split))[:most]))
    for note in dataset.notes:
        say(f"Note: {note}")
    return splits


def _draw(val: Annotations, predictions: Path, folder: Path, generated: bool) -> None:
    found = read_results(predictions, val)
    threshold = score(val, found, "coco")["coco"]["threshold"] or 0
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(np.unique(np.linspace(0, len(val) - 1, DRAWINGS).astype(int)), 1):
        pixels, shown = read_image(val.path(image)), (found.images == image) & (found.scores >= threshold)
        zoom = max(768 / max(pixels.shape), 1)
        pixels = np.asarray(cv2.resize(pixels, None, fx=zoom, fy=zoom), np.uint8)
        captions = [f"{value:.2f}" for value in found.scores[shown]]
        drawing = draw_boxes(pixels, found.boxes[shown] * zoom, captions, found.labels[shown])
        if generated:
            cv2.putText(
                drawing, "generated scene", (8, len(drawing) - 8), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255,) * 3
            )
        write_image(folder / f"{number:02d}_{val.path(image).stem[:100]}.jpg", drawing)
