import pytest
import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.hub import get_config
from mmyolo.registry import MODELS
from networks import STOCK_YOLOV8N, build, count, random_rows, shake
from torch.testing import assert_close

from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.models import RFAPAFPN, RFACSPDarknet, YOLO11Backbone
from pedestrian_ext.models.complexity import count_gflops
from pedestrian_ext.models.layers.deform import deform_conv3x3
from pedestrian_ext.models.switches import apply_switches


@pytest.mark.parametrize(
    ("config", "off", "parameters", "gflops"),
    [
        ("yolo11n.py", "", 2_590_019, 6.37),
        ("fa-yolo.py", "", 3_456_593, 8.51),
        ("fa-yolo.py", "fem", 3_073_073, 7.33),
        ("fa-yolo.py", "assa", 3_190_023, 8.26),
        ("fa-yolo.py", "c3assa", 3_240_109, 7.80),
        ("fa-yolo.py", "siou", 3_456_593, 8.51),
        ("yolov8n.py", "", 3_011_027, 8.08),
        ("yolov8n-p2.py", "", 2_926_676, 12.17),
        ("yolo-rad.py", "asff dyhead", 3_125_075, 8.52),
        ("yolo-rad.py", "rfa dyhead", 4_825_700, 15.43),
        ("yolo-rad.py", "rfa asff", 3_213_356, 26.22),
        ("yolo-rad.py", "dyhead", 4_948_388, 16.02),
        ("yolo-rad.py", "asff", 3_336_044, 26.81),
        ("yolo-rad.py", "rfa", 5_112_380, 29.48),
        ("yolo-rad.py", "", 5_235_068, 30.07),
    ],
)
def test_sizes(config, off, parameters, gflops):
    model = build(config, **dict.fromkeys(off.split(), False))
    assert count(model) == parameters
    assert round(count_gflops(model, 640), 2) == gflops


def losses(model, images, rows):
    batch = {"bboxes_labels": rows, "img_metas": [{}] * len(images)}
    return {name: value for name, value in model.train().loss(images, batch).items() if "loss" in name}


@pytest.mark.parametrize(
    ("config", "switches", "baseline"),
    [
        ("fa-yolo.py", dict(fem=False, assa=False, c3assa=False, siou=False), "yolo11n.py"),
        ("yolo-rad.py", dict(rfa=False, asff=False, dyhead=False), "yolov8n.py"),
        ("yolo-rad.py", dict(rfa=False, asff=False, dyhead=False, p2=True), "yolov8n-p2.py"),
    ],
)
def test_with_every_module_off_a_model_is_its_baseline(config, switches, baseline):
    model, base = build(config, **switches), shake(build(baseline), 0.01)
    model.load_state_dict(base.state_dict())
    images, rows = torch.rand(2, 3, 64, 64), random_rows([3, 2], 64)
    assert_close(model(images), base(images), atol=0, rtol=0)
    assert_close(losses(model, images, rows), losses(base, images, rows), atol=0, rtol=0)


def test_the_siou_switch_changes_the_box_loss_alone():
    images, rows = torch.rand(2, 3, 128, 128), random_rows([3, 2], 128)
    on, off = (losses(build("fa-yolo.py", siou=state), images, rows) for state in (True, False))
    assert on["loss_cls"] == off["loss_cls"] and on["loss_dfl"] == off["loss_dfl"]
    assert 0 < abs(on["loss_bbox"] / off["loss_bbox"] - 1) < 0.2


def test_fa_yolo_keeps_the_names_of_the_layers_that_it_shares():
    ours, base = build("fa-yolo.py", c3assa=False), build("yolo11n.py")
    assert base.state_dict().keys() < ours.state_dict().keys()
    order = [type(layer).__name__ for layer in ours.backbone.stage4]
    assert order == ["Conv", "Split", "FEM", "SPPF", "C2PSA", "ASSA"]


def test_yolov8n_equals_mmyolos_in_loss_gradient_and_detections():
    ours, cfg = shake(build("yolov8n.py"), 0.02), get_config(STOCK_YOLOV8N).model
    cfg.bbox_head.head_module.num_classes = cfg.train_cfg.assigner.num_classes = 1
    stock = MODELS.build(cfg)
    stock.load_state_dict(ours.state_dict())
    images, rows = torch.rand(2, 3, 160, 160), random_rows([6, 3], 160)
    rows[:, 4:] += 30  # large enough that each has ten cells of some alignment, so there are no ties
    both = [losses(model, images, rows) for model in (ours, stock)]
    assert_close(*both, rtol=1e-4, atol=0)
    grads = [
        torch.autograd.grad(sum(x.values()), m.backbone.stem.conv.weight)[0]
        for x, m in zip(both, (ours, stock), strict=True)
    ]
    assert_close(*grads, rtol=0, atol=1e-3 * grads[0].abs().max())

    meta = {"ori_shape": (200, 320), "scale_factor": (0.5, 0.5), "pad_param": (30, 30, 0, 0)}
    with torch.no_grad():
        for model in ours, stock:
            for norm in model.modules():
                norm.momentum = 1.0  # Statistics that fit give scores that differ from cell to cell.
            model(images)
        found = [
            m.eval().predict(images[:1], [DetDataSample(metainfo=meta)])[0].pred_instances
            for m in (ours, stock)
        ]
    assert len(found[0]) > 10
    assert_close(found[0].scores, found[1].scores)
    assert_close(found[0].bboxes, found[1].bboxes, atol=0.01, rtol=0)


def test_after_init_weights_dyheads_convolutions_are_half_of_plain_ones():
    x = torch.randn(1, 64, 6, 7)
    for block in build("yolo-rad.py").bbox_head.head_module.blocks:
        guide, weight = block.guide(x), block.same.weight
        assert not guide.any()
        out = deform_conv3x3(x, guide[:, :18], guide[:, 18:].sigmoid(), weight)
        assert_close(out, 0.5 * F.conv2d(x, weight, padding=1))


def test_the_named_rfa_parts_are_those_of_the_config():
    model, size = build("yolo-rad.py"), {"widen_factor": 0.25, "deepen_factor": 0.33}
    assert str(RFACSPDarknet(**size)).partition("(")[2] == str(model.backbone).partition("(")[2]
    neck = RFAPAFPN(in_channels=[128, 256, 512, 1024], **size)
    neck.load_state_dict(model.neck.state_dict())
    levels = model.backbone(torch.rand(2, 3, 64, 64))
    assert_close(neck(levels), model.neck(levels))


@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py"])
def test_mmyolos_optimiser_would_see_every_parameter(config):
    assert {name.rpartition(".")[2] for name, _ in build(config).named_parameters()} == {"weight", "bias"}


@pytest.mark.parametrize(
    ("neck", "strides"),
    [
        (dict(type="YOLOv8PAFPN", out_channels=[256, 512, 1024], widen_factor=0.25), [8, 16, 32]),
        (dict(type="mmdet.FPN", out_channels=32, num_outs=5), [8, 16, 32, 64, 128]),
    ],
)
def test_a_stock_neck_gets_its_channels_and_the_head_its_strides(neck, strides):
    build("yolov8n.py")  # sets the registry's scope
    model = MODELS.build({**load_config("yolov8n.py").model, "neck": neck})
    assert model.bbox_head.head_module.featmap_strides == strides
    assert losses(model, torch.rand(2, 3, 256, 256), random_rows([3, 2], 256))["loss_bbox"] > 0


def test_frozen_stages_neither_learn_nor_gather_statistics():
    backbone = YOLO11Backbone(widen_factor=0.25, frozen_stages=1).train()
    parts = backbone.stem, backbone.stage1, backbone.stage2
    assert [part.training for part in parts] == [False, False, True]
    assert [any(p.requires_grad for p in part.parameters()) for part in parts] == [False, False, True]


@pytest.mark.parametrize(
    ("switches", "message"),
    [
        ({"fem": True, "fen": True}, "Did you mean 'fem'"),
        ({}, "does not set"),
        ({"fem": "off"}, "True or False"),
    ],
)
def test_a_wrong_switch_is_an_error(switches, message):
    with pytest.raises(InputError, match=message):
        apply_switches({"part": {"switch": "fem"}}, switches)
