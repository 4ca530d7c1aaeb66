"""8-bit quantisation, calibrated on the user's images, and what it costs in AP."""

import logging
from collections.abc import Iterable
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pedestrian_ext.data import Annotations, open_dataset
from pedestrian_ext.data.images import image_size
from pedestrian_ext.engine.checkpoints import check_classes
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import score
from pedestrian_ext.inference.detector import Detector
from pedestrian_ext.inference.inputs import prepare
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.inference.network import Card
from pedestrian_ext.inference.runtimes import INPUT, graph_input
from pedestrian_ext.inference.scoring import SCORED_FROM, detect_split
from pedestrian_ext.inference.sources import files_in, is_video

CALIBRATION_IMAGES, COMPARED_IMAGES = 128, 500
LABEL_SUFFIXES = (".json", ".txt", ".csv", ".xml", ".odgt", ".mat", ".yaml", ".yml")
# Arithmetic on coordinates, attention and the decoding of boxes lose too much in 8 bits, and cost little.
KEPT_EXACT = [
    *("Add", "Sub", "Subtract", "Mul", "Multiply", "Div", "Divide", "Pow", "Power", "Sqrt"),
    *("MatMul", "Einsum", "ReduceSum", "ReduceMean", "GlobalAveragePool", "AveragePool", "AvgPool"),
    *("MVN", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "BatchNormalization"),
    *("BatchNormInference", "GridSample"),
]


class Images(NamedTuple):
    calibration: list[Path]
    compared: Annotations | list[Path]  # a labelled split, or bare images
    description: str  # of those compared


def open_images(data: str | Path, card: Card) -> Images:
    """A dataset's train and val splits. A folder of nothing but images is used for both purposes."""
    data = Path(data).expanduser()
    files, others, _ = files_in(data) if data.is_dir() else ([], [data], [])
    labels = [file for file in others if file.suffix.lower() in LABEL_SUFFIXES]
    if not labels:
        images = [file for file in files if not is_video(file)]
        if not images:
            raise InputError(f"{data} is neither a dataset nor a folder of images. Give --int8 one of those.")
        return Images(_spread(images, CALIBRATION_IMAGES), _spread(images, COMPARED_IMAGES), "")
    trained = card.settings["config"]
    policy = {key: trained.get(key) for key in ("classes", "ignore_classes", "label_policy", "split_policy")}
    try:
        dataset = open_dataset(data, **policy).for_training()
    except InputError as error:
        remedy = f" If these images have no labels, move out files such as {labels[0]}." if files else ""
        raise InputError(f"{error}{remedy}") from None
    check_classes({"dataset_meta": {"classes": card.classes}}, dataset.classes, Path("The model"))
    train, val = dataset.split("train"), dataset.split("val")
    val = val.take_images(np.array(_spread(range(len(val)), COMPARED_IMAGES)))
    calibration = [train.path(image) for image in _spread(range(len(train)), CALIBRATION_IMAGES)]
    return Images(calibration, val, f"{len(val)} val images")


def _spread(items: Iterable, most: int) -> list:
    items = list(items)
    return [items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def quantised(model: Any, images: Images, card: Card) -> Any:
    """An ONNX or OpenVINO model whose convolutions run in 8 bits."""
    nncf = library("nncf")
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF has it look for CUDA.

    def as_input(path: Path) -> dict[str, np.ndarray]:
        return {INPUT: graph_input([prepare(path, card.img_size, card.size).pixels])}

    print(f"Calibrating on {len(images.calibration)} images.", flush=True)
    with redirect_stdout(StringIO()):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(images.calibration, as_input),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(images.calibration),
            ignored_scope=nncf.Scope(types=KEPT_EXACT, validate=False),
        )


def accuracy_report(exact: Path, rounded: Path, images: Images) -> str:
    truth, description = images.compared, images.description
    if isinstance(truth, list):
        description = f"{len(truth)} images without labels, taking float32's detections as the truth"
        truth = _detections_as_truth(Detector(exact), truth)
    before, after = (
        score(truth, detect_split(Detector(path, SCORED_FROM), truth), "coco")["coco"]
        for path in (exact, rounded)
    )
    if before["ap"] is None:
        return f"There is no one in {description}, so the change in AP is unknown."
    changes = [
        f"{name} {100 * before[key]:.2f} -> {100 * after[key]:.2f} ({100 * (after[key] - before[key]):+.2f})"
        for name, key in (("AP50", "ap50"), ("AP50:95", "ap"))
    ]
    return f"From float32 to INT8, on {description}: {', '.join(changes)}"


def _detections_as_truth(detector: Detector, paths: list[Path]) -> Annotations:
    results, names = detector(paths), [str(path.absolute()) for path in paths]
    labels = np.concatenate([found.labels for found in results])
    return Annotations(
        classes=detector.classes,
        category_ids=tuple(detector.card.category_ids),
        image_root=Path(),
        file_names=np.array(names),
        image_ids=np.arange(len(paths)),
        sizes=np.array([image_size(path) for path in paths]),
        starts=np.cumsum([0, *(len(found.scores) for found in results)]),
        boxes=np.concatenate([found.boxes for found in results], dtype=np.float64),
        labels=labels,
        ignored=np.zeros(len(labels), bool),
        visibility=np.full(len(labels), np.nan),
    )
