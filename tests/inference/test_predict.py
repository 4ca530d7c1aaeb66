import csv
import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from detectors import assert_same, scene
from PIL import Image
from runs import contents

from pedestrian_ext.cli import main
from pedestrian_ext.drawing import write_image
from pedestrian_ext.inference.outputs import Tables
from pedestrian_ext.inference.video import Video, video_writer

NOT_UTF8 = os.fsdecode(b"caf\xe9")


def predict(*arguments):
    return main(["predict", *map(str, arguments)])


def results(folder):
    with (folder / "counts.csv").open(encoding="utf-8", newline="") as file:
        return json.loads((folder / "predictions.json").read_text("utf-8")), list(csv.DictReader(file))


def write_video(path, frames):
    with video_writer(path, 10) as write:
        for seed in range(frames):
            write(scene(seed=seed))
    return path


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "in").mkdir()
    write_image(tmp_path / "in" / "a.png", scene())
    return tmp_path / "in" / "a.png"


def test_a_folder_with_odd_names_and_bad_files(checkpoint, detector, photo, tmp_path, capsys):
    folder, names = photo.parent, ["=1+1.png", "sub/a.png", '2,"x".PNG', "10.png", "x" * 251 + ".png"]
    (folder / "sub").mkdir()
    for name in [*names, f"{NOT_UTF8}.png", ".hidden.png"]:
        shutil.copy(photo, folder / name)
    (folder / "cut.png").write_bytes(photo.read_bytes()[:500])
    (folder / "empty.mp4").touch()
    (folder / "phone.heic").touch()
    assert predict(checkpoint, folder, "--out", tmp_path / "out") == 1
    errors = capsys.readouterr().err
    assert all(part in errors for part in ("cut.png", "empty.mp4", ".heic", "2 of 9 files"))

    records, rows = results(tmp_path / "out")
    expected = detector(photo)
    counts = {row["file_name"]: row["person"] for row in rows}
    good = ["'=1+1.png", *names[1:], "a.png", "caf\\xe9.png"]
    assert counts == dict.fromkeys(good, str(len(expected.scores))) | {"cut.png": "", "empty.mp4": ""}
    assert [row["file_name"] for row in rows[:2]] == ['2,"x".PNG', "10.png"]
    own = [record for record in records if record["file_name"] == "=1+1.png"]
    boxes = np.array([record["bbox"] for record in own])
    boxes[:, 2:] += boxes[:, :2]
    columns = (np.array([record[key] for record in own]) for key in ("score", "category_id"))
    assert_same((boxes, *columns), expected._replace(labels=expected.labels + 1))
    assert len(contents(tmp_path / "out" / "drawings")) == 7
    drawing = cv2.imread(str(tmp_path / "out" / "drawings" / "sub" / "a.png"))
    assert drawing.shape == scene().shape and (drawing != scene()).any()


def test_a_closed_folder_a_pipe_or_a_failed_drawing_stops_nothing(
    onnx_file, photo, tmp_path, capsys, monkeypatch
):
    def scandir(path, real=os.scandir):  # Permissions would not stop root.
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (photo.parent / "lost+found").mkdir()
    os.mkfifo(photo.parent / "\x1b[2Jpipe.mp4")
    Image.new("L", (70_000, 2)).save(photo.parent / "wide.jpg", "PNG")  # too wide for a JPEG drawing
    monkeypatch.setattr(os, "scandir", scandir)
    assert predict(onnx_file, photo.parent, "--out", tmp_path / "out") == 1
    errors = capsys.readouterr().err
    assert "3 of 4 files" in errors and "lost+found cannot be listed" in errors and "\x1b" not in errors
    rows = results(tmp_path / "out")[1]
    assert [row["file_name"] for row in rows if row["person"]] == ["a.png", "wide.jpg"]


def test_its_results_can_be_scored(checkpoint, scenes, tmp_path, capsys):
    shutil.copytree(scenes, tmp_path / "data")
    for image in json.loads((scenes / "train.json").read_text())["images"]:
        next((tmp_path / "data").rglob(os.path.basename(image["file_name"]))).unlink()
    assert predict(checkpoint, tmp_path / "data", "--out", tmp_path / "out", "--no-drawings") == 0
    capsys.readouterr()
    assert main(["score", str(scenes), str(tmp_path / "out" / "predictions.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["detections"] == len(results(tmp_path / "out")[0]) > 0
    assert not (tmp_path / "out" / "drawings").exists()


@pytest.mark.parametrize("name", ["clip%03d.mp4", f"{NOT_UTF8}.avi"])
def test_a_video(checkpoint, detector, tmp_path, name):
    video = write_video(tmp_path / name, 21)
    assert predict(checkpoint, video, "--out", tmp_path / "out") == 0
    records, rows = results(tmp_path / "out")
    assert [(row["frame"], row["seconds"]) for row in rows[::10]] == [
        ("1", "0.000"),
        ("11", "1.000"),
        ("21", "2.000"),
    ]
    for number, (frame, _) in enumerate(Video(video), 1):
        scores = [record["score"] for record in records if record["frame"] == number]
        assert scores == pytest.approx(detector(frame).scores, rel=1e-3)
    (drawn,) = map(Video, (tmp_path / "out" / "drawings").iterdir())
    assert drawn.rate == 10 and [frame.shape for frame, _ in drawn] == [scene().shape] * 21


def test_a_cut_video_is_reported_with_the_frames_it_has(checkpoint, tmp_path, capsys):
    video = write_video(tmp_path / "a.avi", 20)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert predict(checkpoint, video, "--out", tmp_path / "out") == 1
    assert "of its 20 frames" in capsys.readouterr().err and 3 < len(results(tmp_path / "out")[1]) < 15


def test_a_video_goes_on_after_a_damaged_stretch(onnx_file, tmp_path, capsys):
    video = write_video(tmp_path / "a.mp4", 40)
    content = bytearray(video.read_bytes())
    start, length = len(content) // 3, len(content) // 6
    content[start : start + length] = bytes(length)
    video.write_bytes(content)
    assert predict(onnx_file, video, "--out", tmp_path / "out") == 1
    *frames, problem = results(tmp_path / "out")[1]
    assert len(frames) < 40 and frames[-1]["seconds"] == "3.900" and "is damaged" in problem["problem"]


def test_nothing_is_overwritten_by_surprise(checkpoint, photo, tmp_path, monkeypatch):
    folder, original = photo.parent, photo.read_bytes()
    assert predict(checkpoint, folder, "--out", folder) == 0
    before = contents(folder)
    assert predict(checkpoint, folder, "--out", folder, "--threshold", 1) == 1
    assert predict(checkpoint, folder / "drawings", "--out", folder, "--overwrite") == 1
    assert predict(tmp_path / "absent.pth", folder, "--out", folder, "--overwrite") == 1
    assert contents(folder) == before
    assert predict(checkpoint, folder, "--out", folder, "--overwrite", "--threshold", 1) == 0
    records, rows = results(folder)
    assert records == [] and [row["person"] for row in rows] == ["0"] and photo.read_bytes() == original

    (tmp_path / "predictions.json").write_text("a run's")
    assert predict(checkpoint, photo, "--out", tmp_path, "--overwrite") == 1
    (tmp_path / "counts.csv").write_text("day,people")
    assert predict(checkpoint, photo, "--out", tmp_path, "--overwrite") == 1
    assert (tmp_path / "predictions.json").read_text() == "a run's"
    monkeypatch.chdir(tmp_path)
    assert predict(checkpoint, photo) == predict(checkpoint, photo) == 0
    assert sorted(os.listdir("work_dirs")) == ["predict", "predict-2"]


def test_an_interrupted_run_keeps_valid_files(checkpoint, tmp_path, monkeypatch):
    add = Tables.add

    def add_three(self, *arguments):
        if self.images == 3:
            raise KeyboardInterrupt
        add(self, *arguments)

    monkeypatch.setattr(Tables, "add", add_three)
    assert predict(checkpoint, write_video(tmp_path / "a.mp4", 9), "--out", tmp_path / "out") == 130
    assert {record["frame"] for record in results(tmp_path / "out")[0]} == {1, 2, 3}
    assert len(list(Video(tmp_path / "out" / "drawings" / "a.mp4"))) == 3


@pytest.mark.usefixtures("detector")  # It has compiled the checkpoint.
def test_an_export_or_a_compiled_checkpoint_needs_only_the_edge_packages(checkpoint, onnx_file, photo):
    absent = ["torch", "mmengine", "mmcv", "mmdet", "mmyolo", "scipy", "onnx", "hotcoco", "yaml", "filelock"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from pedestrian_ext.cli import main;"
    for model in onnx_file, checkpoint:
        arguments = ["predict", model, photo, "--out", photo.parent / model.name, "--device", "cpu"]
        subprocess.run([sys.executable, "-c", code + "sys.exit(main())", *arguments], check=True)
        assert results(photo.parent / model.name)[0]
