"""The four experiments of the papers, on small folders laid out as the benchmarks ship."""

import json
import shutil

import pytest
from runs import record, train

from pedestrian_ext.engine import commands

BOXES = [(10, 5, 30, 55), (40, 10, 60, 50), (62, 20, 72, 45), (70, 5, 95, 30), (0, 40, 20, 63)]


def copy_images(scenes, folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in zip(names, sorted((scenes / "images").iterdir()), strict=False):
        shutil.copy(source, folder / name)


def widerperson(scenes, root):
    ids = [f"{number:06d}" for number in range(15)]
    copy_images(scenes, root / "Images", [f"{name}.jpg" for name in ids])
    (root / "Annotations").mkdir()
    rows = [" ".join(map(str, (label, *box))) for label, box in enumerate(BOXES, 1)]
    for name in ids[:13]:
        (root / "Annotations" / f"{name}.jpg.txt").write_text("\n".join(["5", *rows]))
    for split, names in {"train": ids[:10], "val": ids[10:13], "test": ids[13:]}.items():
        (root / f"{split}.txt").write_text("\n".join(names))
    return root


def crowdhuman(scenes, root):
    ids = [f"273271,{number:x}" for number in range(13)]
    copy_images(scenes, root / "Images", [f"{name}.jpg" for name in ids])
    person = {"tag": "person", "fbox": [-5, 5, 30, 70], "vbox": [0, 5, 25, 50], "hbox": [5, 5, 12, 12]}
    boxes = [person, {**person, "tag": "mask", "fbox": [60, 0, 30, 30], "extra": {"ignore": 1}}]
    for split, names in {"train": ids[:10], "val": ids[10:]}.items():
        lines = [json.dumps({"ID": name, "gtboxes": boxes}) for name in names]
        (root / f"annotation_{split}.odgt").write_text("\n".join(lines))
    return root


def rtts(scenes, root):
    ids = [f"AM_Bing_{number}" for number in range(10)]
    copy_images(scenes, root / "JPEGImages", [f"{name}.png" for name in ids])
    for folder in "Annotations", "ImageSets/Main":
        (root / folder).mkdir(parents=True)
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = [
        f"<object><name>{n}</name>{corners.format(*b)}</object>"
        for n, b in zip(("person", "car"), BOXES, strict=False)
    ]
    for name in ids:
        size = "<size><width>96</width><height>64</height></size>"
        (root / "Annotations" / f"{name}.xml").write_text(
            f"<annotation>{size}{''.join(objects)}</annotation>"
        )
    (root / "ImageSets/Main/test.txt").write_text("\n".join(ids))
    return root


@pytest.mark.parametrize(
    ("config", "make", "images", "targets_per_image", "classes", "protocol"),
    [
        ("fa-yolo_widerperson.py", widerperson, (8, 2, 3), 1, 1, "widerperson"),
        ("fa-yolo_rtts.py", rtts, (8, 1, 1), 1, 1, "voc"),
        ("yolo-rad_widerperson.py", widerperson, (8, 2, 3), 3, 1, "widerperson"),
        ("yolo-rad_crowdhuman.py", crowdhuman, (8, 2, 3), 2, 2, "crowdhuman"),
    ],
)
def test_a_paper_chooses_on_val_and_reports_test(
    scenes, tmp_path, config, make, images, targets_per_image, classes, protocol
):
    run = record(train(make(scenes, tmp_path / "data"), tmp_path / "run", config))
    splits = run["dataset"]["splits"]
    assert tuple(splits[name]["images"] for name in ("train", "val", "test")) == images
    assert (splits["train"]["boxes"], splits["train"]["ignored"]) == (8 * targets_per_image, 0)
    assert run["settings"]["model"]["num_classes"] == classes
    assert (run["label_policy"], run["settings"]["best_by"]) == (config.partition("_")[0], "paper/fitness")
    assert (run["best"]["split"], run["metrics_split"]) == ("val", "test")
    assert list(run["metrics"]) == ["paper", "coco", protocol]


def test_widerpersons_unlabelled_split_gets_a_submission_and_no_score(scenes, tmp_path):
    run = train(widerperson(scenes, tmp_path / "data"), tmp_path / "run")
    assert record(run)["metrics_split"] == "val"
    assert commands.test("yolov8n.py", run / "best.pth", split="test") == {}
    assert (run / "test/predictions.json").is_file()
    assert len(list((run / "test/submission").rglob("*.txt"))) == 2


def test_testing_keeps_to_the_images_that_training_held_out(scenes, tmp_path):
    run = train(rtts(scenes, tmp_path / "data"), tmp_path / "run")
    commands.test("yolov8n.py", run / "best.pth")
    report = json.loads((run / "test/scores.json").read_text())
    assert (report["split"], report["dataset"]) == ("val", record(run)["dataset"])
    assert 0 < report["dataset"]["splits"]["val"]["images"] < 10
