import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from detectors import assert_same, scene, write_lively
from mmengine.registry import Registry
from onnx.numpy_helper import to_array
from PIL import Image, ImageSequence

from pedestrian_ext import Detector
from pedestrian_ext.data import open_dataset
from pedestrian_ext.engine import commands
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import read_results
from pedestrian_ext.inference import compiling
from pedestrian_ext.inference.graph import fastest_graph
from pedestrian_ext.inference.network import Caveat
from pedestrian_ext.inference.runtimes import OnnxRuntime


def altered(checkpoint, path, change):
    content = torch.load(checkpoint, weights_only=True)
    change(content)
    torch.save(content, path)
    return path


def test_every_runtime_gives_the_boxes_that_test_scored(checkpoint, onnx_file, scenes, tmp_path):
    settings = {"data_root": str(scenes), "work_dir": str(tmp_path), "img_size": 64}
    commands.test("yolov8n.py", checkpoint, settings)
    val = open_dataset(scenes).split("val")
    scored = read_results(tmp_path / "predictions.json", val)
    paths = [val.path(image) for image in range(len(val))]
    for path, eager in (checkpoint, False), (checkpoint, True), (onnx_file, False):
        detector = Detector(path, 0.001, 64, "cpu", eager=eager)
        assert isinstance(detector.network, OnnxRuntime) != eager
        for image, found in enumerate(detector(paths)):
            own = scored[scored.images == image]
            assert_same(found, (own.boxes, own.scores, own.labels))
            assert_same(detector(paths[image]), found)


def test_sparse_boxes_equal_dense_ones_at_any_threshold_for_several_classes(tmp_path):
    path = write_lively(tmp_path / "two.pth", "yolo11n.py", ("person", "car"))
    image = scene(200, 120)
    everything = Detector(path, 0, eager=True, nms_iou=1)(image)
    assert len(everything.scores) == 2 * (12 * 8 + 6 * 4 + 3 * 2) and set(everything.labels) == {0, 1}
    for kept in 1, 7, 60, 200:
        threshold = float(everything.scores[kept - 1 : kept + 1].mean())
        assert_same(Detector(path, threshold, nms_iou=1)(image), everything.take(slice(kept)))
    assert isinstance(Detector(path, device="cpu").network, OnnxRuntime)  # A wrong graph would be set aside.
    assert_same(Detector(path, threshold)(image), Detector(path, threshold, eager=True)(image))
    nothing = Detector(path, 1)(image)
    assert nothing.boxes.shape == (0, 4) and nothing.labels.dtype == np.int64


def test_the_graph_sums_over_no_negative_axis(checkpoint):
    """Which ONNX Runtime 1.20 to 1.30 get wrong where a level holds no one."""
    graph = fastest_graph(Detector(checkpoint, eager=True).network.model).graph
    values = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    axes = [to_array(values[node.input[1]]).item() for node in graph.node if node.op_type == "ReduceSum"]
    assert axes == [2, 2, 2]


def test_a_graph_that_fails_on_an_empty_scene_is_set_aside(checkpoint, tmp_path, monkeypatch):
    def fragile(runtime, *args, plain=OnnxRuntime.candidates):
        outputs = plain(runtime, *args)
        if not len(outputs[0][0]):
            raise RuntimeError("cannot broadcast")
        return outputs

    monkeypatch.setenv("PEDEXT_CACHE", str(tmp_path))
    monkeypatch.setattr(OnnxRuntime, "candidates", fragile)
    with pytest.warns(Caveat, match="runs in PyTorch.*cannot broadcast"):
        assert len(Detector(checkpoint, 1, device="cpu")(scene()).scores) == 0


@pytest.mark.parametrize("eager", [False, True])
def test_nothing_caps_a_crowd(checkpoint, eager):
    found = Detector(checkpoint, 0, 320, eager=eager, nms_iou=0.99)(scene(320, 320))
    assert len(found.scores) > 1500 and (np.diff(found.scores) <= 0).all()


def test_a_model_with_few_queries_says_when_it_fills_up(tmp_path):
    path = write_lively(tmp_path / "detr.pth", "rt-detr-l.py", val={"coco/threshold": 1e-9})
    with pytest.warns(UserWarning, match="at most 300 detections"):
        assert len(Detector(path, 0, 160)(scene()).scores) == 300


def test_the_threshold_is_the_best_f1_or_else_a_quarter(checkpoint, detector, tmp_path):
    assert detector.threshold == 0.002 <= detector(scene()).scores.min()
    unvalidated = altered(checkpoint, tmp_path / "a.pth", lambda content: content["meta"].pop("val"))
    assert Detector(unvalidated, eager=True).threshold == 0.25


def test_every_form_of_an_image_gives_its_boxes(detector, tmp_path):
    image = scene()
    picture, grey = Image.fromarray(image[..., ::-1]), image[..., 0]
    exif = Image.Exif()
    exif[0x0112] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    picture.convert("RGBA").save(tmp_path / "ålpha 人.PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    with Image.open(tmp_path / "turned.png") as turned:
        forms = [picture, turned, str(tmp_path / "turned.png"), tmp_path / "ålpha 人.PNG"]
        forms += [np.dstack([image, grey]), image.astype(np.uint16) * 257, np.asfortranarray(image)]
        for found in detector(forms) + detector(image[None]):
            assert_same(found, detector(image))
    for found in detector([grey, grey[..., None], Image.fromarray(grey), tmp_path / "deep.png"]):
        assert_same(found, detector(np.dstack([grey] * 3)))
    with pytest.raises(AssertionError):
        assert_same(detector(image[..., ::-1]), detector(image))


def test_boxes_are_in_the_original_pixels_of_any_size(detector, tmp_path):
    image = scene(96, 64)
    cv2.imwrite(str(tmp_path / "large.png"), image.repeat(20, 0).repeat(20, 1))
    found = detector(image)
    assert_same(detector(tmp_path / "large.png"), found._replace(boxes=20 * found.boxes), pixels=0.2)
    for height, width in (1, 1), (2, 3000), (3000, 1):
        boxes = detector(np.zeros((height, width, 3), np.uint8)).boxes
        assert (boxes >= 0).all() and (boxes <= [width, height] * 2).all()


@pytest.mark.parametrize("eager", [False, True])
def test_a_stream_keeps_its_order_and_survives_a_reused_buffer(checkpoint, eager):
    detector = Detector(checkpoint, eager=eager)
    images = [scene(*size, seed) for seed in range(5) for size in ((160, 96), (96, 160))]
    buffer, read = np.empty(160 * 96 * 3, np.uint8), []

    def camera():
        while True:
            for image in images:
                read.append(1)
                buffer[:] = image.ravel()
                yield buffer.reshape(image.shape)

    for image, found in zip(images, detector.stream(camera()), strict=False):
        assert_same(found, detector(image))
    assert len(read) < 60


def test_pillow_images_are_read_before_their_loop_moves_on(detector, tmp_path):
    images = [scene(seed=seed) for seed in range(6)]
    pages = [Image.fromarray(image[..., ::-1]) for image in images]
    pages[0].save(tmp_path / "pages.tif", save_all=True, append_images=pages[1:])
    with Image.open(tmp_path / "pages.tif") as file:
        for found, image in zip(detector(ImageSequence.Iterator(file)), images, strict=True):
            assert_same(found, detector(image))
    pages[0].save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:500])
    with Image.open(tmp_path / "cut.png") as cut:
        error, found = detector.attempts([cut, pages[0]])
    assert "cut.png cannot be read" in str(error) and len(found.scores)


@pytest.mark.parametrize("eager", [False, True])
def test_threads_open_and_share_detectors(checkpoint, detector, eager):
    images, get = [scene(160, 40 + 30 * (n % 5), n) for n in range(20)], Registry.get
    with ThreadPoolExecutor(4) as pool:
        shared, *_ = pool.map(lambda _: Detector(checkpoint, device="cpu", eager=eager), range(4))
        for found, image in zip(pool.map(shared, images), images, strict=True):
            assert_same(found, detector(image))
    assert Registry.get is get


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((9, 9, 3)), "uint8 or uint16"),
        (np.zeros((3, 9, 9), np.uint8), "channels last"),
        (np.zeros((0, 9, 3), np.uint8), "channels last"),
        (None, "not NoneType"),
        (Image.new("F", (9, 9), 0.5), "floating-point"),
        (["absent.jpg"], "absent.jpg does not exist"),
    ],
)
def test_bad_images(detector, image, message):
    with pytest.raises(InputError, match=message):
        detector(image)


@pytest.mark.parametrize(
    "options",
    [{"threshold": 25}, {"threshold": float("nan")}, {"img_size": 100}, {"tile": 8}, {"device": "tpu"}],
)
def test_bad_options(checkpoint, options):
    with pytest.raises(InputError, match="must be"):
        Detector(checkpoint, **options)


def test_the_cache_follows_the_checkpoint_and_may_be_damaged_or_unwritable(
    checkpoint, detector, tmp_path, monkeypatch
):
    def raise_scores(content):
        for name, value in content["state_dict"].items():
            if "cls_preds" in name and name.endswith(".2.bias"):
                value += 1

    path, before = Path(shutil.copy(checkpoint, tmp_path / "best.pth")), detector(scene())
    cached = Detector(path, device="cpu").network.path
    assert cached.parent.name == "graphs"
    content = cached.read_bytes()
    cached.write_bytes(content[:1000])
    assert_same(Detector(path, device="cpu")(scene()), before)
    assert cached.stat().st_size > 1000
    altered(path, path, raise_scores)
    monkeypatch.setenv("PEDEXT_CACHE", str(path))  # a file, so that nothing can be written there
    with pytest.warns(Caveat, match="compile the model again"):
        assert Detector(path, device="cpu")(scene()).scores[0] > 2 * before.scores[0]


def test_the_cache_removes_only_its_own_old_files(tmp_path, monkeypatch):
    monkeypatch.setenv("PEDEXT_CACHE", str(tmp_path))
    (tmp_path / "graphs").mkdir()
    for name in "loss.png", "model.onnx":
        (tmp_path / "graphs" / name).touch()
    for number in range(20):
        compiling._keep(b"", f"{number:032x}.onnx")
    names = {file.name for file in (tmp_path / "graphs").iterdir()}
    assert len(names) == 16 + 2 and {"loss.png", "model.onnx"} < names


def test_a_runs_folder_means_its_checkpoint(checkpoint, onnx_file, tmp_path):
    shutil.copy(onnx_file, tmp_path)
    assert Detector(tmp_path).path.name == "model.onnx"
    shutil.copy(checkpoint, tmp_path)
    assert Detector(tmp_path).path.name == "best.pth"


@pytest.mark.parametrize(
    "part",
    [
        {"fusion": {"type": "marker.touch"}},
        {"fusion": {"type": "marker"}},
        {"fusion": {"type": {"switch": "on", "value": "marker.touch"}}, "switches": {"on": True}},
        {"fusion": {"type": "ASFF4", "_scope_": "marker"}},
        {"fusion": {"type": "mmdet.KnowledgeDistillationSingleStageDetector"}},
        {"test_cfg": {"nms": {"type": "__import__('marker')", "iou_threshold": 0.7}}},
        {
            "backbone": dict(
                type="ConvModule", in_channels=3, out_channels=3, kernel_size=1, padding_mode="marker.touch"
            )
        },
    ],
)
def test_a_checkpoint_cannot_choose_code_to_run(checkpoint, tmp_path, monkeypatch, part):
    (tmp_path / "marker.py").write_text("def touch(*args, **kwargs): pass")
    monkeypatch.syspath_prepend(tmp_path)

    def change(content):
        content["meta"]["config"]["model"].update(part)
        content["meta"]["config"]["custom_imports"] = {"imports": ["marker"]}

    with pytest.raises(InputError, match="may not import code"):
        Detector(altered(checkpoint, tmp_path / "a.pth", change))
    assert "marker" not in sys.modules


def test_own_modules_are_imported_only_by_name(checkpoint, detector, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "passing.py").write_text(
        "import torch\nfrom mmyolo.registry import MODELS\n"
        "@MODELS.register_module()\nclass PassOn(torch.nn.Identity): pass\n"
    )
    path = altered(
        checkpoint,
        tmp_path / "a.pth",
        lambda c: c["meta"]["config"]["model"].update(fusion={"type": "PassOn"}),
    )
    with pytest.raises(InputError, match=r"'PassOn'.*--import"):
        Detector(path)
    assert_same(Detector(path, imports=[tmp_path / "passing.py"])(scene()), detector(scene()))


def test_an_unregistered_block_goes_by_its_dotted_name(checkpoint, detector, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = "from subprocess import Popen, run\nimport torch\nclass PassOn(torch.nn.Identity): pass\n"
    for file in "dotted.py", "own_package/parts.py", "copy/dotted.py", "other/dotted.py", "json.py":
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(source + "# changed" * file.startswith("other"))

    def opened(kind, *files):
        def change(content):
            content["meta"]["config"]["model"].update(fusion={"type": kind})

        path = altered(checkpoint, tmp_path / "a.pth", change)
        return Detector(path, imports=[tmp_path / file for file in files])

    assert_same(opened("dotted.PassOn", "dotted.py", "copy/dotted.py")(scene()), detector(scene()))
    assert_same(opened("own_package.parts.PassOn", "own_package")(scene()), detector(scene()))
    for arguments, message in [
        (("dotted.PassOn",), "--import"),
        (("dotted.run", "dotted.py"), "may not import code"),
        (("dotted.Popen", "dotted.py"), "may not import code"),
        (("dotted.PassOn", "other/dotted.py"), "a different module has its name"),
        (("json.PassOn", "json.py"), "a different module has its name"),
        (("dotted.PassOn", "absent/dotted.py"), "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(*arguments)


def test_a_named_module_is_not_passed_over_for_a_cached_graph(checkpoint, detector):
    with pytest.raises(InputError, match="no_such_module"):
        Detector(checkpoint, device="cpu", imports="no_such_module")
