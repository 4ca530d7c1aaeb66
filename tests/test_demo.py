import json

import cv2
from runs import contents, record

from pedestrian_ext import demo
from pedestrian_ext.cli import main
from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.engine import commands


def test_the_demo_samples_the_users_data_and_leaves_it_alone(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "MOST_EPOCHS", 1)
    monkeypatch.setitem(demo.MOST_IMAGES, "train", 4)
    before = contents(scenes)
    assert main(["demo", str(scenes), "--work-dir", str(tmp_path)]) == 0
    assert record(tmp_path / "run")["dataset"]["splits"]["train"]["images"] == 4
    assert "4 of the 10" in capsys.readouterr().out and contents(scenes) == before
    assert [cv2.imread(str(path)).shape for path in (tmp_path / "detections").iterdir()] == [
        (512, 768, 3)
    ] * 5
    [table] = json.loads((tmp_path / "leaderboard/leaderboard.json").read_text())["tables"]
    assert {row["img_size"]: bool(row["differences"]) for row in table["rows"]} == {256: False, 192: True}

    assert main(["demo", str(scenes), "--work-dir", str(tmp_path)]) == 1
    assert "not empty" in capsys.readouterr().err


def test_a_generated_crowd_has_its_people_inside_the_image(tmp_path):
    train = open_dataset(write_dataset(tmp_path, 2, 1, size=(320, 180), people=200)).split("train")
    assert len(train.boxes) == 400 and train.boxes.min() >= 0 and (train.boxes.max(0) <= [320, 180] * 2).all()


def test_a_model_learns_generated_scenes(tmp_path):
    data = write_dataset(tmp_path / "data", train=160, val=24, size=(96, 96))
    settings = {
        "img_size": 96,
        "epochs": 12,
        "batch_size": 8,
        "optim_wrapper.nominal_batch_size": 8,
        "val_interval": 6,
    }
    run = commands.train("yolo11n.py", settings | {"data_root": str(data), "work_dir": str(tmp_path / "run")})
    assert record(run)["metrics"]["coco"]["ap50"] > 0.2  # Untrained, it scores under 0.01.
