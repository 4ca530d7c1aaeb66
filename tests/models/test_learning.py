"""Each model learns eight real images by heart. This takes long, so only ``pytest -m slow`` runs it.

To try other settings: ``python tests/models/test_learning.py CONFIG KEY=VALUE ...``
"""

import json
import sys
import tempfile
from pathlib import Path

import pytest

from pedestrian_ext.engine import commands
from pedestrian_ext.engine.configs import parse_overrides

COPIES = 25  # An epoch is this many steps, so that the time goes to training and not to checkpoints.
COMMON = {
    "img_size": 160,
    "batch_size": 8,
    "optim_wrapper.nominal_batch_size": 8,
    "augment": None,
    "ema": None,
    "best_by": "coco/ap50",
}
SMALL = {"batch_size": 4, "optim_wrapper.nominal_batch_size": 4, "epochs": 2}
RCNN = SMALL | {
    "load_from": "hf://timm/resnet50.a1_in1k",
    "img_size": 128,
    "model.train_cfg.rcnn.sampler.num": 16,
    "model.train_cfg.rpn_proposal.nms_pre": 200,
    "model.test_proposals.max_per_img": 100,
}
SETTINGS = {
    "ssd512.py": SMALL | {"load_from": "hf://timm/vgg16.tv_in1k", "img_size": 96, "model.base_batch_size": 8},
    "detr.py": {"load_from": "hf://facebook/detr-resnet-50", "img_size": 128, "epochs": 1},
    "faster-rcnn.py": RCNN,
    "mask-rcnn.py": RCNN,
    "yolov5n.py": {"epochs": 12},
    "yolov6n.py": {"epochs": 14},
    "yolov7-tiny.py": {"epochs": 24, "optim_wrapper.optimizer.lr": 0.04},
    "yolov8n.py": {"epochs": 8},
    "yolov9t.py": {"epochs": 8},
    "yolo11n.py": {"epochs": 8},
    "yolo-world-n.py": {"epochs": 8},
    "rt-detr-l.py": {
        "epochs": 14,
        "img_size": 96,
        "model.decoder.num_denoising": 24,
        "optim_wrapper.optimizer.lr": 0.0002,
        "schedule.min_warmup_batches": 25,
        "schedule.warmup_epochs": 1,
    },
    "rtmdet-tiny.py": {"epochs": 6},
}
ENOUGH = {"detr.py": 0.5, "rt-detr-l.py": 0.5}


def eight_images(streets, folder):
    """The first, by name, of the COCO photographs with 1 to 6 people who are each a fifth of it tall."""
    source = json.loads((streets / "train.json").read_text())
    chosen = []
    for image in sorted(source["images"], key=lambda image: image["file_name"]):
        people = [row for row in source["annotations"] if row["image_id"] == image["id"]]
        tall = all(row["bbox"][3] >= max(image["width"], image["height"]) / 5 for row in people)
        if image["source"] == "coco" and 1 <= len(people) <= 6 and tall:
            chosen.append((image, people))
    assert len(chosen) >= 8
    (folder / "images").mkdir(parents=True)
    for split, copies in ("train", COPIES), ("val", 1):
        images, rows = [], []
        for image, people in chosen[:8] * copies:
            name = f"{split}{len(images)}.jpg"
            (folder / "images" / name).symlink_to(streets / "images" / image["file_name"])
            for row in people:
                rows.append(row | {"id": len(rows), "image_id": len(images)})
            images.append(image | {"id": len(images), "file_name": name})
        content = {"images": images, "annotations": rows, "categories": source["categories"]}
        (folder / f"{split}.json").write_text(json.dumps(content))
    return folder


def ap50_after_training(config, settings, real_data, folder):
    places = {
        "data_root": str(eight_images(real_data / "streets", folder / "data")),
        "work_dir": str(folder / "run"),
    }
    run = commands.train(config, COMMON | SETTINGS.get(config, {}) | settings | places)
    return json.loads((run / "run.json").read_text())["metrics"]["coco"]["ap50"]


@pytest.mark.slow
@pytest.mark.parametrize("config", SETTINGS)
def test_a_model_learns_eight_images(config, real_data, tmp_path):
    assert ap50_after_training(config, {}, real_data, tmp_path) >= ENOUGH.get(config, 0.8)


@pytest.mark.slow
def test_detr_fails_that_test_before_training(real_data, tmp_path):
    """It alone starts as a trained detector, so its pass could otherwise be owed to COCO."""
    data, start = eight_images(real_data / "streets", tmp_path / "data"), SETTINGS["detr.py"]
    as_in_training = {"img_size": start["img_size"], "model.data_preprocessor.square": True}
    places = {"data_root": str(data), "work_dir": str(tmp_path / "test")}
    scores = commands.test("detr.py", start["load_from"], as_in_training | places)
    assert scores["coco/ap50"] < ENOUGH["detr.py"] / 5


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(__file__).resolve().parents[3] / "shared" / "data"
        print("AP50", ap50_after_training(sys.argv[1], parse_overrides(sys.argv[2:]), data, Path(scratch)))
