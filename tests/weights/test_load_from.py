import copy
import functools
import http.server
import json
import re
import threading
from contextlib import contextmanager

import pytest
import torch
from mmdet.evaluation import get_classes
from mmdet.models.dense_heads import SSDHead
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.logging import HistoryBuffer
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS
from networks import shake
from runs import record, train, weights
from safetensors.torch import save_file
from torch.testing import assert_close

from pedestrian_ext import Detector
from pedestrian_ext.cli import main
from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.engine import commands, settings
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.trained_settings import adopt_network_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import metric
from pedestrian_ext.weights.class_rows import match_classes
from pedestrian_ext.weights.loading import load_what_fits, load_whole
from pedestrian_ext.weights.needs import meet_needs, needs_of
from pedestrian_ext.weights.opening import Weights, open_weights

COCO = tuple(get_classes("coco"))
THEIRS = ("car", "dog", "person", "bus")


def built(config, classes, given=None, **overrides):
    cfg = load_config(config, overrides).model
    settings.set_class_count(cfg, classes)
    if given:
        meet_needs(cfg, needs_of(given, classes))
    init_default_scope("mmyolo")
    return MODELS.build(cfg).eval()


def save_as_mmengine(model, path, classes=None, config=""):
    """The averaged weights are in state_dict. The others are zeros here, so that taking them shows."""
    state = model.state_dict()
    meta = {"cfg": config, **({"dataset_meta": {"classes": classes}} if classes else {})}
    hub = {"log_scalars": {"loss": HistoryBuffer([1.0], [1])}, "runtime_info": {}, "resumed_keys": {}}
    raw = {f"module.{name}": torch.zeros(()).expand(value.shape) for name, value in state.items()}
    torch.save({"state_dict": state, "ema_state_dict": raw, "meta": meta, "message_hub": hub}, path)
    return str(path)


@pytest.fixture(scope="module")
def coco_v8(tmp_path_factory):
    torch.manual_seed(0)
    model = shake(built("yolov8n.py", COCO), 0.03)
    return model, save_as_mmengine(model, tmp_path_factory.mktemp("coco") / "v8.pth")


@pytest.mark.parametrize(
    "config",
    [
        "yolov5n.py",
        "yolov6n.py",
        "yolov7-tiny.py",
        "rtmdet-tiny.py",
        "yolo11n.py",
        "yolov9t.py",
        "crowd-yolo.py",
    ],
)
@torch.no_grad()
def test_a_dense_heads_rows_are_matched_by_name(config, tmp_path):
    torch.manual_seed(0)
    source, images = shake(built(config, THEIRS), 0.03), torch.rand(1, 3, 64, 64)
    given, classes = (
        open_weights(save_as_mmengine(source, tmp_path / "w.pth", THEIRS)),
        ("Pedestrian", "new", "CAR"),
    )
    model = built(config, classes, given)
    assert load_what_fits(model, given, classes).endswith("with its rows for Pedestrian, CAR")
    (boxes, scores, *_), (their_boxes, their_scores, *_) = model.candidates(images), source.candidates(images)
    assert_close(boxes, their_boxes)
    assert_close(scores[..., [0, 2]], their_scores[..., [2, 0]], atol=0, rtol=1e-4)


def test_a_coco_person_detector_is_kept_and_its_run_stands_alone(coco_v8, scenes, tmp_path, capsys):
    source, path = coco_v8
    given, images = open_weights(path), torch.rand(1, 3, 64, 64)
    model = built("yolov8n.py", ("person",), given)
    load_what_fits(model, given, ("person",))
    assert_close(model.candidates(images)[1], source.candidates(images)[1][..., :1], atol=0, rtol=1e-4)

    save_file(source.state_dict(), gone := tmp_path / "gone.safetensors")
    run = train(scenes, tmp_path / "run", load_from=str(gone))
    [line] = re.findall("^Loaded.*", capsys.readouterr().out, re.M)
    assert line.startswith("Loaded 100%") and "rows for person" in line and "class_width=80" in line
    gone.unlink()
    train(scenes, run, load_from=str(gone), resume=True, epochs=2)
    scores = commands.test("yolov8n.py", run / "best.pth", {"batch_size": 4})
    assert len(record(run)["history"]) == 2 and scores["coco/ap"] == record(run)["metrics"]["coco"]["ap"]
    assert (run / "test/predictions.json").read_bytes() == (run / "predictions.json").read_bytes()
    assert list(Detector(run / "best.pth", eager=True).classes) == ["person"]


@pytest.mark.parametrize(
    ("config", "stock"),
    [
        ("ssd512.py", "ssd/ssd512_coco.py"),
        ("mask-rcnn.py", "mask_rcnn/mask-rcnn_r50-caffe_fpn_1x_coco.py"),  # BGR, and strides of its own
    ],
)
@torch.no_grad()
def test_a_converted_mmdet_checkpoint_finds_the_people_that_mmdet_finds(config, stock, tmp_path, monkeypatch):
    monkeypatch.setattr(SSDHead, "loss_cls", None, raising=False)
    torch.manual_seed(0)
    cfg, side = get_config(f"mmdet::{stock}").model, 288 if config == "ssd512.py" else 64
    cfg.backbone.init_cfg, options = None, {"classes": "person", "img_size": side}
    for _, part in nested_dicts(cfg, ""):
        if "num_classes" in part:
            part["num_classes"] = len(THEIRS)
    if "roi_head" in cfg:
        cfg.test_cfg.rpn.max_per_img = options["model.test_proposals.max_per_img"] = 10
    cfg.test_cfg.get("rcnn", cfg.test_cfg).update(score_thr=0.001, nms_pre=10**5, max_per_img=10**4)
    text = f"model = {cfg.to_dict()!r}"
    source = MODELS.build({**copy.deepcopy(cfg), "_scope_": "mmdet"}).eval()
    if config == "ssd512.py":
        source.neck.l2_norm.weight.fill_(20)
    out = commands.convert(
        config, save_as_mmengine(source, tmp_path / "w.pth", THEIRS, text), tmp_path / "ours.pth", options
    )

    image = torch.randint(256, (side, side, 3), dtype=torch.uint8)
    meta = {"ori_shape": (side, side), "img_shape": (side, side), "scale_factor": (1.0, 1.0)}
    batch = {"inputs": [image.permute(2, 0, 1)], "data_samples": [DetDataSample(metainfo=meta)]}
    wanted = source.test_step(batch)[0].pred_instances
    wanted, found = wanted[wanted.labels == 2][:3], Detector(out, 0.001)(image.numpy())
    assert len(wanted) == 3
    assert_close(torch.from_numpy(found.scores[:3]), wanted.scores, atol=1e-4, rtol=0)
    assert torch.cdist(wanted.bboxes, torch.from_numpy(found.boxes), p=1).amin(1).max() < 0.01
    if "roi_head" in cfg:
        name = "roi_head.mask_head.conv_logits.weight"
        assert torch.equal(weights(out)[name], source.state_dict()[name][2:3])


@torch.no_grad()
def test_mmdets_rtmdet_finds_what_mmdet_finds(tmp_path):
    torch.manual_seed(0)
    cfg = get_config("mmdet::rtmdet/rtmdet_tiny_8xb32-300e_coco.py").model
    cfg.backbone.init_cfg, cfg.bbox_head.num_classes = None, len(THEIRS)
    source = shake(MODELS.build({**cfg, "_scope_": "mmdet"}), 0.03).eval()
    for conv in source.bbox_head.rtm_reg:
        conv.bias.fill_(1)
    given, image = open_weights(save_as_mmengine(source, tmp_path / "w.pth", THEIRS)), torch.rand(3, 64, 64)
    model = built("rtmdet-tiny.py", ("person",), given)
    load_whole(model, given, ("person",))
    boxes, scores = model.candidates(image.flip(0)[None])

    logits, sides = source(source.data_preprocessor({"inputs": [255 * image]})["inputs"])
    assert_close(scores[0, :, 0], torch.cat([x[0, 2].flatten() for x in logits]).sigmoid())
    widths = torch.cat([(x[0, 0] + x[0, 2]).flatten() for x in sides])
    assert_close(boxes[0, :, 2] - boxes[0, :, 0], widths, atol=1e-3, rtol=0)


def test_a_checkpoint_of_mmdet_2_gives_its_settings(tmp_path):
    """As early releases wrote it: the old file format, and each config's text under its name."""
    text = (
        "/home/someone/configs/_base_/models/faster_rcnn_r50_fpn.py\n"
        "model = dict(backbone=dict(type='ResNet', style='pytorch'),\n"
        "    rpn_head=dict(anchor_generator=dict(scales=[8], ratios=[1.0, 2.0, 3.0])))\n\n"
        "/home/someone/configs/faster_rcnn/faster_rcnn_r50_caffe_fpn_1x_coco.py\n"
        "_base_ = './faster_rcnn_r50_fpn_1x_coco.py'\n"
        "model = dict(backbone=dict(style='caffe'))\n"
        "img_norm_cfg = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)\n"
    )
    content = {"state_dict": {"module.x": torch.ones(1).half()}, "meta": {"config": text, "CLASSES": THEIRS}}
    torch.save(content, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    given, cfg = open_weights(str(tmp_path / "old.pth")), load_config("faster-rcnn.py")
    assert (given.classes, list(given.state)) == (THEIRS, ["x"])
    assert meet_needs(cfg.model, needs_of(given, ["person"])) == [
        "model.data_preprocessor.mean=(103.53,116.28,123.675)",
        "model.data_preprocessor.std=(1.0,1.0,1.0)",
        "model.data_preprocessor.bgr_to_rgb=False",
        "model.backbone.norm_eval=True",
        "model.backbone.style=caffe",
    ]
    adopt_network_settings(cfg, given.config, ())
    assert cfg.model.rpn_head.anchor_generator.ratios == [1, 2, 3]


def test_what_is_wrong_with_a_files_weights_is_said(coco_v8):
    model, state = built("yolov8n.py", COCO), coco_v8[0].state_dict()
    assert "(" not in load_what_fits(model, Weights("w", state), COCO)
    deeper = state | {"backbone.stage4.1.blocks.1.conv1.conv.weight": torch.zeros(3_170_000)}
    assert "100% of the model's parameters from w (50% of" in load_what_fits(
        model, Weights("w", deeper), COCO
    )
    unlike = Weights("w", state, other_activations=("backbone.stem",))
    assert "activation is not ours in backbone.stem" in load_what_fits(model, unlike, COCO)
    with pytest.raises(InputError, match="would detect wrongly"):
        load_whole(model, unlike, COCO)
    overflowed = Weights("w", state | {"backbone.stem.bn.running_var": torch.full((16,), torch.inf)})
    with pytest.raises(InputError, match=r"not finite, in backbone\.stem\.bn"):
        load_what_fits(model, overflowed, COCO)


def test_a_weight_stays_at_its_stride():
    def filled(config, **overrides):
        model = built(config, ("person",), **overrides)
        for number, tensor in enumerate(model.state_dict().values()):
            tensor.fill_(1000 + number)
        return Weights(config, model.state_dict(), ("person",))

    def origins(given, config):
        model, names = built(config, ("person",), given), list(given.state)
        load_what_fits(model, given, ("person",))
        firsts = {name: int(tensor.flatten()[0]) for name, tensor in model.state_dict().items()}
        return {name: names[first - 1000] for name, first in firsts.items() if first >= 1000}

    def level_up(name):
        lists = (
            r"((?:downsample|bottom_up)_layers|(?:cls|reg)_preds|lateral|narrow|mix|shared|crowding)\.(\d)"
        )
        return re.sub(lists, lambda found: f"{found[1]}.{int(found[2]) + 1}", name)

    three, head = filled("yolov8n.py"), "bbox_head.head_module"
    assert origins(three, "yolov8n-p2.py") == {level_up(name): name for name in three.state}
    rad = origins(three, "yolo-rad.py")
    assert all(level_up(theirs) == ours for ours, theirs in rad.items())
    assert {f"{head}.cls_preds.3.2.weight", "neck.bottom_up_layers.2.final_conv.conv.weight"} < rad.keys()
    assert f"{head}.reg_preds.3.0.bn.weight" not in rad  # It fits, but the kernel before it does not.
    back = origins(filled("yolov8n-p2.py"), "yolov8n.py")
    assert back.keys() == three.state.keys() and all(
        level_up(ours) == theirs for ours, theirs in back.items()
    )

    coarse = filled("crowd-yolo.py", **{"model.switches.p2": False})
    assert origins(coarse, "crowd-yolo.py") == {level_up(name): name for name in coarse.state}

    cfg = load_config("yolo-rad.py", {"model.switches.dyhead": False}).model
    assert meet_needs(cfg, needs_of(three, ("person",))) == ["model.class_width=64"]

    eleven = filled("yolo11n.py")
    fa = origins(eleven, "fa-yolo.py")
    assert all(ours == theirs for ours, theirs in fa.items())
    assert all(re.match(r"neck\.\w+\.\d\.blocks", name) for name in eleven.state.keys() - fa.keys())


@pytest.mark.parametrize(
    ("ours", "theirs", "matches"),
    [
        (["head", "person"], ["person", "car"], {1: 0}),
        (["People"], ["N/A", "person"], {0: 1}),
        (["pedestrian", "person"], ["person", "pedestrian"], {0: 1, 1: 0}),
        (["worker"], ["Fußgänger"], {0: 0}),
        (["worker"], ["person", "car"], {}),
        (["stop sign"], ["car", "stop_sign"], {0: 1}),
    ],
)
def test_classes_match(ours, theirs, matches):
    assert match_classes(ours, theirs) == matches


def test_foreign_weights_are_tested_and_converted_only_whole(coco_v8, scenes, tmp_path, capsys):
    path, out = coco_v8[1], tmp_path / "new/all.pth"
    data = {"data_root": str(scenes), "img_size": 64, "work_dir": str(tmp_path / "test")}
    data["model.test_cfg.score_thr"] = 0.0
    assert main(["convert", "yolov8n.py", path, "--out", str(out)]) == 0
    assert "80 classes" in capsys.readouterr().out
    assert commands.test("yolov8n.py", path, data) == commands.test("yolov8n.py", out, data)
    found = [(tmp_path / "test" / name).read_text() for name in ("predictions.json", "test/predictions.json")]
    assert found[0] == found[1] and json.loads(found[0])
    for config, options, target, message in (
        ("yolov8n.py", {}, out, "exists already"),
        ("yolov8n.py", {}, tmp_path / "x.onnx", "another format"),
        ("yolov8n.py", {"classes": 0}, tmp_path / "x.pth", "Set 'classes' to names"),
        ("yolo-rad.py", {}, tmp_path / "x.pth", "does not fit.*load_from"),
        ("yolov8n.py", {"classes": ["person", "head"]}, tmp_path / "x.pth", "detects person, bicycle"),
    ):
        with pytest.raises(InputError, match=message):
            commands.convert(config, path, target, options)
    assert not (tmp_path / "x.pth").exists()


def test_a_files_anchors_are_kept_and_its_config_is_not_run(tmp_path):
    sizes = [[(1, 2), (3, 4), (5, 6)]] * 3
    model = {
        "bbox_head": {"prior_generator": {"type": "os.mkdir", "base_sizes": sizes, "strides": [8, 16, 32]}}
    }
    text = f"open({str(tmp_path / 'marker')!r}, 'w')\n{Config({'model': model}).pretty_text}"
    path = save_as_mmengine(built("yolov5n.py", ("person",)), tmp_path / "w.pth", ("person",), text)
    out = commands.convert("yolov5n.py", path, tmp_path / "ours.pth")
    checkpoint = torch.load(out)
    anchors = checkpoint["meta"]["config"]["model"]["bbox_head"]["prior_generator"]
    assert anchors["type"] == "mmdet.YOLOAnchorGenerator" and anchors["base_sizes"][0][1] == (3, 4)

    checkpoint["meta"]["config"]["model"]["test_cfg"]["nms"]["type"] = text.partition("\n")[0]
    torch.save(checkpoint, out)
    with pytest.raises(InputError, match="NMS"):
        commands.test("yolov5n.py", out)
    assert not (tmp_path / "marker").exists()


@contextmanager
def served(folder, handler=http.server.SimpleHTTPRequestHandler):
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_parts_init_cfg_runs_no_code_from_a_download(scenes, tmp_path, monkeypatch):
    class Marks:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    # As in a new process.
    monkeypatch.setattr("mmengine.runner.checkpoint.load_url", torch.hub.load_state_dict_from_url)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    name = "backbone.stem.bn.bias"
    torch.save({"state_dict": {name: torch.full((16,), 5.0)}, "other": Marks()}, tmp_path / "w.pth")
    with served(tmp_path) as site:
        start = {"model.init_cfg": {"type": "Pretrained", "checkpoint": f"{site}/w.pth"}}
        run = train(scenes, tmp_path / "run", **start)
    assert weights(run / "last.pth")[name].mean() > 4 and not (tmp_path / "marker").exists()


def test_the_hub_is_told_nothing_of_the_machine(tmp_path, monkeypatch):
    agents = []

    class Hub(http.server.SimpleHTTPRequestHandler):
        def do_HEAD(self):
            agents.append(self.headers["user-agent"])
            self.send_error(404)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with served(tmp_path, Hub) as site:
        template = site + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        with pytest.raises(InputError, match="cannot be downloaded"):
            open_weights("hf://owner/name")
    assert set(agents) == {"pedestrian_ext"}


def test_a_url_is_downloaded_once_it_is_whole(tmp_path):
    with served(tmp_path) as site:
        url = f"{site}/w.safetensors"
        for name, reason in ("absent", "404"), ("a b", "control characters"):
            with pytest.raises(InputError, match=f"{name} cannot be downloaded.*{reason}"):
                open_weights(f"{site}/{name}")
        (tmp_path / "w.safetensors").write_bytes(b"cut")
        with pytest.raises(InputError, match=f"{url} is truncated"):
            open_weights(url)
        save_file({"weight": torch.ones(2)}, tmp_path / "w.safetensors")
        open_weights(url)
    assert open_weights(url).state["weight"].tolist() == [1, 1]
    for name, message in ("hf://detr", "OWNER/NAME"), (str(tmp_path / "no.safetensors"), "does not exist"):
        with pytest.raises(InputError, match=message):
            open_weights(name)


def test_a_stock_config_tests_a_stock_checkpoint(scenes, tmp_path, monkeypatch):
    dataset = dict(
        data_root=str(scenes),
        ann_file="val.json",
        data_prefix=dict(img="images"),
        metainfo=dict(classes=("person",)),
    )
    dataset |= dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LetterResize", scale=(64, 64)),
            dict(
                type="mmdet.PackDetInputs",
                meta_keys=("img_id", "img_path", "ori_shape", "scale_factor", "pad_param"),
            ),
        ]
    )
    (config := tmp_path / "stock.py").write_text(
        "_base_ = 'mmyolo::yolov8/yolov8_n_syncbn_fast_8xb16-500e_coco.py'\n"
        "model = dict(bbox_head=dict(head_module=dict(num_classes=1)))\n"
        f"test_dataloader = dict(num_workers=0, dataset={dataset!r})\n"
        f"test_evaluator = dict(_delete_=True, type='PedestrianMetric', data_root={str(scenes)!r})\n"
    )
    model = built("yolov8n.py", ("person",))
    for branch in model.bbox_head.head_module.cls_preds:
        branch[-1].bias.data.fill_(2)  # An untrained model's scores are under 0.01.
    found = []
    monkeypatch.setattr(metric, "checked", lambda _, detections: found.append(detections))
    assert "coco/ap" in commands.test(config, save_as_mmengine(model, tmp_path / "w.pth"))
    assert found[0].scores.min() > 0.8
