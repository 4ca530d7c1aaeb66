import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torchvision
from detectors import assert_same, scene, write_lively

from pedestrian_ext import Detector
from pedestrian_ext.cli import main
from pedestrian_ext.engine import commands
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference import export as exporting
from pedestrian_ext.inference import runtimes
from pedestrian_ext.inference.export import export
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.models.layers.deform import by_grid_sample

QUICK = ["fa-yolo.py", "yolo-rad.py", "crowd-yolo.py", "yolov5n.py"]
OTHERS = ["yolo11n.py", "yolov6n.py", "yolov7-tiny.py", "yolov9t.py", "yolo-world-n.py", "rtmdet-tiny.py"]


@pytest.mark.parametrize("config", [*QUICK, *(pytest.param(c, marks=pytest.mark.slow) for c in OTHERS)])
def test_a_model_exports_to_standard_operators_and_keeps_its_boxes(config, tmp_path):
    checkpoint = write_lively(tmp_path / "best.pth", config, ("person", "car"))
    path = export(checkpoint)
    onnx.checker.check_model(path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    for img_size, image in (160, scene(320, 200)), (96, scene(90, 200)):
        expected = Detector(checkpoint, 0, img_size, nms_iou=1, eager=True)(image)
        assert_same(Detector(path, 0, img_size, nms_iou=1)(image), expected, pixels=0.1)


@pytest.mark.parametrize("name", ["model.onnx", "model.xml"])
def test_an_export_suppresses_by_crowding_as_its_checkpoint_does(name, tmp_path):
    checkpoint, image = write_lively(tmp_path / "best.pth", "crowd-yolo.py", ("person", "car")), scene()
    every = Detector(checkpoint, 0, nms_iou=1, eager=True)(image)
    threshold = float(every.scores[300:302].mean())
    expected = Detector(checkpoint, threshold, eager=True)(image)
    assert len(expected.scores) < 300 and not np.isin(expected.scores, every.scores).all()
    assert_same(Detector(export(checkpoint, tmp_path / name), threshold)(image), expected, pixels=0.1)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_exported_deformable_convolution_is_torchvisions(stride):
    torch.manual_seed(0)
    x, weight = torch.randn(2, 4, 6, 10).double(), torch.randn(5, 4, 3, 3).double()
    offset, mask = (3 * torch.randn(2, n, 6 // stride, 10 // stride).double() for n in (18, 9))
    expected = torchvision.ops.deform_conv2d(x, offset, weight, None, stride, 1, mask=mask)
    torch.testing.assert_close(by_grid_sample(x, offset, mask, weight, stride), expected)


def test_the_file_describes_itself_and_names_no_folder(onnx_file, checkpoint):
    model = onnx.load(onnx_file)
    card = json.loads(model.metadata_props[0].value)
    assert (card["classes"], card["threshold"], card["nms_iou"]) == (["person"], 0.002, 0.7)
    assert card["preprocessing"]["channels"] == "RGB"
    shapes = [
        [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    ]
    assert shapes == [["batch", 3, "height", "width"], ["batch", "candidates", 4], ["batch", "candidates", 1]]
    assert not re.search(rb"site-packages|" + re.escape(bytes(checkpoint.parent)), onnx_file.read_bytes())


def test_openvino_with_a_fixed_rectangle_in_a_folder(checkpoint, tmp_path):
    assert (
        main(["export", str(checkpoint), "--format", "openvino", "--size", "160x96", "--out", str(tmp_path)])
        == 0
    )
    assert sorted(os.listdir(tmp_path)) == ["model.bin", "model.xml"]
    detector, image = Detector(tmp_path), scene(320, 180)
    assert_same(detector([image, image])[1], Detector(checkpoint, img_size=160)(image))
    assert detector.prepare(scene(100, 200)).meta["pad_param"] == (0, 0, 56, 56)
    compiled = library("openvino").compile_model(tmp_path / "model.xml", "CPU")
    assert compiled(np.zeros((3, 3, 96, 160), np.float32))["boxes"].shape == (3, 315, 4)
    with pytest.raises(InputError, match="160x96 pixels only"):
        Detector(tmp_path, img_size=64)
    (tmp_path / "model.bin").write_bytes(b"cut")
    with pytest.raises(InputError, match="cannot be loaded"):
        Detector(tmp_path)


def test_openvino_runs_more_shapes_than_it_compiles_for(checkpoint, detector, tmp_path, monkeypatch):
    monkeypatch.setattr(runtimes.OpenVino, "FIXED_SHAPES", 1)
    images = [scene(160, height) for height in (40, 96, 160, 400)]
    for found, expected in zip(
        Detector(export(checkpoint, tmp_path / "a.xml"))(images), detector(images), strict=True
    ):
        assert_same(found, expected)


@pytest.mark.parametrize("fault", ["colours", "small scores", "one size"])
def test_a_wrong_graph_fails_the_check_and_is_not_kept(checkpoint, onnx_file, tmp_path, monkeypatch, fault):
    graph, right = onnx.load(onnx_file), runtimes.graph_input
    monkeypatch.setattr(exporting, "portable_graph", lambda *_: graph)
    if fault == "colours":
        monkeypatch.setattr(runtimes, "graph_input", lambda images: right(images)[:, ::-1].copy())
    elif fault == "small scores":  # The finest level's, which are all about 0.001, rise by a twentieth.
        bias = next(t for t in graph.graph.initializer if t.name.endswith("cls_preds.0.2.bias"))
        bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 0.05, bias.name))
    else:
        graph.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 96
    with pytest.raises(InputError, match="is not the checkpoint's"):
        export(checkpoint, tmp_path / "model.onnx")
    assert not os.listdir(tmp_path)


def test_refusals_lose_nothing(checkpoint, onnx_file, tmp_path):
    (tmp_path / "taken.bin").write_text("mine")
    for arguments, message in [
        ((checkpoint, tmp_path / "taken.xml"), r"taken\.bin already exists"),
        ((checkpoint, checkpoint), "is a file"),
        ((checkpoint, tmp_path / "a.onnx", "openvino"), r"End it in \.xml"),
        ((checkpoint, tmp_path, "onnx", (640, 360)), "multiple of 32"),
        ((checkpoint, tmp_path, "onnx", None, tmp_path), "neither a dataset nor"),
        ((onnx_file,), "already exported"),
    ]:
        with pytest.raises(InputError, match=message):
            export(*arguments)
    assert os.listdir(tmp_path) == ["taken.bin"] and (tmp_path / "taken.bin").read_text() == "mine"


def test_a_note_among_calibration_images_is_named(checkpoint, scenes, tmp_path):
    shutil.copy(next(scenes.rglob("*.jpg")), tmp_path)
    (tmp_path / "notes.txt").write_text("camera 2")
    with pytest.raises(InputError, match=r"move out files such as .*notes\.txt"):
        export(checkpoint, tmp_path, int8_data=tmp_path)


def test_a_foreign_or_damaged_file(onnx_file, tmp_path):
    model = onnx.load(onnx_file)
    del model.metadata_props[:]
    for content, message in (
        (model.SerializeToString(), "does not state its classes"),
        (b"", "cannot be loaded"),
    ):
        (tmp_path / "a.onnx").write_bytes(content)
        with pytest.raises(InputError, match=message):
            Detector(tmp_path / "a.onnx")


def test_an_exported_model_scores_as_its_checkpoint(checkpoint, onnx_file, scenes, tmp_path):
    scores, records = [], []
    for model in checkpoint, onnx_file:
        folder = tmp_path / model.name
        scores.append(commands.test("yolov8n.py", model, {"data_root": str(scenes), "work_dir": str(folder)}))
        records.append([r["score"] for r in json.loads((folder / "predictions.json").read_text())])
    assert scores[1] == pytest.approx(scores[0], abs=1e-4)
    assert records[0] and sorted(records[1]) == pytest.approx(sorted(records[0]), rel=1e-3)
    with pytest.raises(InputError, match="only plain NMS"):
        commands.test("yolov8n.py", onnx_file, {"data_root": str(scenes), "model.test_cfg.nms.offset": 1})


@pytest.mark.parametrize(("name", "labelled"), [("a.xml", True), ("a.onnx", False)])
def test_int8(checkpoint, scenes, tmp_path, capsys, name, labelled):
    data = scenes
    if not labelled:
        (data := tmp_path / "images").mkdir()
        for image in sorted(scenes.rglob("*.jpg"))[:4]:
            shutil.copy(image, data)
    path = export(checkpoint, tmp_path / name, int8_data=data)
    before, after, change = map(
        float, re.search(r"AP50 (\S+) -> (\S+) \((\S+)\)", capsys.readouterr().out).groups()
    )
    assert after - before == pytest.approx(change, abs=0.011)
    assert labelled or 30 < after <= before == 100
    weights = path.with_suffix(".bin") if labelled else path
    assert weights.stat().st_size < 0.35 * checkpoint.stat().st_size and len(Detector(path)(scene()).scores)


def test_no_telemetry_is_even_set_up(tmp_path):
    code = (
        "import sys; from pedestrian_ext.inference.libraries import library;"
        "library('onnxruntime').get_available_providers(); library('openvino').Core();"
        "assert sys.modules['openvino_telemetry'] is None"
    )
    # Each library stores an identifier under the home folder before it sends anything.
    subprocess.run([sys.executable, "-c", code], check=True, env={"HOME": str(tmp_path)})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
