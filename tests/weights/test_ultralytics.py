"""Ultralytics' own models judge our networks, our RT-DETR loss and the reading of their files."""

import copy
import os

import cv2
import PIL.Image
import pytest
import torch
from mmdet.structures.bbox import bbox_xyxy_to_cxcywh
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS
from networks import random_rows
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.engine import commands
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.assigner import Targets
from pedestrian_ext.models.layout import use_channels_last
from pedestrian_ext.models.rt_detr.decoder import RTDETRDecoder
from pedestrian_ext.models.rt_detr.loss import RTDETRLoss
from pedestrian_ext.weights.reading import read_foreign
from pedestrian_ext.weights.ultralytics import converted, is_ultralytics

CLASSES = ("car", "person", "dog")


@pytest.fixture(scope="module")
def tasks(tmp_path_factory, peer):
    """``ultralytics.nn.tasks``. Importing it patches other libraries and the environment, which is undone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ.copy())
        os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(tmp_path_factory.mktemp("ultralytics")))
        patch.syspath_prepend(peer)
        for module, name in (torch, "save"), (PIL.Image, "open"), (cv2, "imread"), (cv2, "imwrite"):
            patch.setattr(module, name, getattr(module, name))
        import ultralytics.nn.tasks

        yield ultralytics.nn.tasks


def theirs(tasks, yaml, classes=CLASSES):
    """A model with random weights, and batch statistics near its true ones so that no layer fades out."""
    torch.manual_seed(0)
    kind = "RTDETRDetection" if "rtdetr" in yaml else "World" if "world" in yaml else "Detection"
    model = getattr(tasks, f"{kind}Model")(yaml, nc=len(classes), verbose=False)
    model.names = dict(enumerate(classes))
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += torch.randn_like(parameter) * (0.02 if parameter.dim() > 1 else 0.1)
        for norm in norms:
            norm.momentum = 1.0
        model.train()(torch.rand(2, 3, 160, 160))
        for norm in norms:
            norm.running_mean += 0.1 * torch.randn_like(norm.running_mean) * norm.running_var.sqrt()
            norm.running_var *= 0.8 + 0.6 * torch.rand_like(norm.running_var)
    return model.eval().half().float()  # Their files hold 16 bits.


def saved(model, folder, **others):
    """As their trainer writes it, and as we open it."""
    checkpoint = {"model": None, "ema": copy.deepcopy(model).half(), "train_args": {"imgsz": 320}, **others}
    torch.save(checkpoint, folder / "last.pt")
    return read_foreign(folder / "last.pt")


def ours(checkpoint, **overrides):
    init_default_scope("mmyolo")
    cfg = load_config(checkpoint["meta"]["shipped_config"], overrides).model
    model = MODELS.build({**cfg, "num_classes": len(checkpoint["meta"]["dataset_meta"]["classes"])})
    model.load_state_dict(checkpoint["state_dict"])
    use_channels_last(model)
    return model.eval()


@torch.no_grad()
def assert_same_dense_outputs(model, original):
    images = torch.rand(2, 3, 96, 128)
    logits, distributions = model(images)
    raw = original(images)[1]
    assert (raw["scores"][0] - raw["scores"][1]).abs().mean() > 0.01, "the outputs should depend on the image"
    assert_close(logits, raw["scores"].mT, atol=1e-4, rtol=0)
    assert_close(distributions.flatten(2), raw["boxes"].mT, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("yaml", "config"),
    [
        ("yolov8n.yaml", "yolov8n.py"),
        ("yolov9t.yaml", "yolov9t.py"),
        ("yolo11n.yaml", "yolo11n.py"),
        ("yolov8n-worldv2.yaml", "yolo-world-n.py"),
    ],
)
def test_a_yolo_gives_their_outputs(tasks, tmp_path, yaml, config):
    original = theirs(tasks, yaml)
    opened = saved(original, tmp_path)
    assert is_ultralytics(opened)
    checkpoint = converted(opened)
    assert checkpoint["meta"] == {
        "shipped_config": config,
        "dataset_meta": {"classes": CLASSES},
        "img_size": 320,
    }
    assert not checkpoint["other_activations"]
    assert {value.dtype for value in checkpoint["state_dict"].values()} == {torch.float32, torch.int64}
    assert_same_dense_outputs(ours(checkpoint), original)


@torch.no_grad()
def test_rt_detr_gives_their_outputs(tasks, tmp_path):
    original = theirs(tasks, "rtdetr-l.yaml")
    model = ours(checkpoint := converted(saved(original, tmp_path)))
    assert not checkpoint["other_activations"]
    # The first has fewer tokens than queries. The second has anchors too near the edge.
    for size in (96, 96), (64, 416):
        images = torch.rand(2, 3, *size)
        boxes, logits, first_boxes, first_logits, _ = original(images)[1]
        guesses = model.decoder(model.extract_feat(images)).free
        assert (boxes[0, 0] - boxes[0, 1]).abs().mean() > 0.01, "the outputs should depend on the image"
        found = torch.cat([guesses.logits[0], guesses.boxes[0], guesses.logits[-1], guesses.boxes[-1]], 2)
        expected = torch.cat([first_logits, first_boxes, logits[0], boxes[0]], 2)
        # Queries whose scores all but tie may come in either order.
        distances = torch.cdist(found, expected, p=torch.inf)
        assert distances.amin(1).max() < 1e-4 and distances.amin(2).max() < 1e-4


@pytest.mark.parametrize("yaml", ["yolov8n-worldv2.yaml", "rtdetr-l.yaml"])
def test_training_gives_their_gradients_and_statistics(tasks, yaml):
    """Outputs alone would not show where a gradient is cut, nor YOLO-World's folded batch statistics."""
    original = theirs(tasks, yaml).double().train()
    model = ours(converted({"model": original})).double().train()
    for module in original.modules():
        module.momentum = 0.03
    images = torch.rand(2, 3, 64, 64).double()
    if "world" in yaml:
        expected, found = original(images)["scores"], model(images)[0]
    else:
        boxes, logits, first_boxes, first_logits, _ = original(images)
        expected = torch.cat([x.flatten() for x in (boxes, logits, first_boxes, first_logits)])
        found = torch.cat([x.flatten() for x in model.decoder(model.extract_feat(images)).free])
    for outputs in expected, found:
        outputs.square().mean().backward()
    for network in original, model:
        for parameter in network.parameters():
            parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    wanted = converted(original.state_dict())["state_dict"]
    assert_close(
        {name: model.state_dict()[name] for name in wanted}, wanted, atol=1e-5, rtol=1e-3, check_dtype=False
    )


@pytest.mark.parametrize("people", [[4, 0, 9], [30, 2]])
def test_rt_detr_has_their_loss(tasks, people):
    from ultralytics.models.utils.loss import RTDETRDetectionLoss

    torch.manual_seed(0)
    rows = random_rows(people, 1, classes=3)
    targets = Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:])
    decoder = RTDETRDecoder(3, num_queries=20, num_layers=2)
    for parameter in [*decoder.class_heads.parameters(), *decoder.box_heads.parameters()]:
        nn.init.normal_(parameter, std=0.06)
    decoded = decoder([torch.randn(len(people), 256, side, side) for side in (8, 4, 2)], targets)
    losses = RTDETRLoss()(decoded, targets, Targets(*(x[:0] for x in targets)))

    groups = 100 // max(people)
    near = [(torch.arange(groups)[:, None] * 2 * max(people) + torch.arange(n)).flatten() for n in people]
    first_group = decoded.noisy_pairs.targets[: sum(people)].split(people)
    expected = RTDETRDetectionLoss(nc=3, use_vfl=True, gamma=2.0, alpha=0.75)(  # the paper's two constants
        (decoded.free.boxes, decoded.free.logits),
        {"cls": targets.labels, "bboxes": bbox_xyxy_to_cxcywh(targets.boxes), "gt_groups": people},
        decoded.noisy.boxes,
        decoded.noisy.logits,
        {"dn_pos_idx": near, "dn_num_group": groups, "dn_gt_idx": first_group},
    )
    for name, their_name in ("loss_cls", "loss_class"), ("loss_l1", "loss_bbox"), ("loss_giou", "loss_giou"):
        total = expected[their_name] + expected[f"{their_name}_aux"]
        assert_close(losses[name] / len(people), total, rtol=1e-4, atol=0)
    denoising = sum(value for name, value in expected.items() if name.endswith("_dn"))
    assert_close(losses["loss_denoising"] / len(people), denoising, rtol=1e-4, atol=0)


@pytest.fixture(scope="module")
def yolov8n(tasks):
    return theirs(tasks, "yolov8n.yaml")


def test_another_batch_norm_epsilon_is_made_up_for(yolov8n, tmp_path):
    original = copy.deepcopy(yolov8n)
    for module in original.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-5
    assert_same_dense_outputs(ours(converted(saved(original, tmp_path))), original)


def test_an_sppf_without_its_first_activation_is_noticed(yolov8n, tmp_path):
    original = copy.deepcopy(yolov8n)
    original.model[9].cv1.act = nn.Identity()
    assert converted(saved(original, tmp_path))["other_activations"] == ("backbone.stage4.2.conv1",)


def test_yolo_world_keeps_a_vocabulary_that_was_set_after_training(tasks, tmp_path):
    original = theirs(tasks, "yolov8n-worldv2.yaml", classes=[str(index) for index in range(80)])
    original.txt_feats, original.names, original.model[-1].nc = torch.randn(1, 2, 512), ["person", "bus"], 2
    checkpoint = converted(saved(original, tmp_path))
    assert checkpoint["meta"]["dataset_meta"]["classes"] == ("person", "bus")
    assert_same_dense_outputs(ours(checkpoint, **{"model.bbox_head.head_module.class_width": 80}), original)


def test_every_way_of_saving_gives_the_same_weights(yolov8n, tmp_path):
    expected = converted(saved(yolov8n, tmp_path))["state_dict"]
    raw, state = copy.deepcopy(yolov8n), yolov8n.state_dict()
    nn.init.zeros_(raw.model[0].conv.weight)
    for content in (
        {"model": raw, "ema": yolov8n},
        {"model": yolov8n, "ema": None},
        yolov8n,
        state,
        {"model": state},
        *({prefix + name: value for name, value in state.items()} for prefix in ("model.", "module.")),
    ):
        torch.save(content, tmp_path / "weights.pt")
        opened = read_foreign(tmp_path / "weights.pt")
        assert is_ultralytics(opened)
        assert_close(converted(opened)["state_dict"], expected, atol=0, rtol=0)


def test_the_right_config_is_named(yolov8n, tmp_path):
    saved(yolov8n, tmp_path)
    with pytest.raises(InputError, match=r"does not fit.*Use yolov8n\.py"):
        commands.convert("yolo11n.py", tmp_path / "last.pt", tmp_path / "ours.pth")


def test_converting_draws_no_random_numbers(yolov8n):
    before = torch.get_rng_state()
    converted(yolov8n.state_dict())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "yaml",
    [
        "yolo11s.yaml",
        "yolov5n.yaml",
        "yolov8n-p2.yaml",
        "yolov8n-world.yaml",
        "yolo26n.yaml",
        "yolov8n-seg.yaml",
    ],
)
def test_other_models_are_refused(tasks, tmp_path, yaml):
    model = (tasks.WorldModel if "world" in yaml else tasks.DetectionModel)(yaml, verbose=False)
    with pytest.raises(InputError, match="load only for YOLOv8n, YOLOv9t"):
        converted(saved(model, tmp_path))


def test_a_fused_model_is_refused(yolov8n, tmp_path):
    with pytest.raises(InputError, match="before fusing"):
        converted(saved(copy.deepcopy(yolov8n).fuse(verbose=False), tmp_path))


@pytest.mark.parametrize(
    "opened",
    [None, [], {}, {"model": None}, {"state_dict": {"backbone.stem.conv.weight": torch.ones(1)}}, {0: 1}],
)
def test_other_files_are_not_taken_for_theirs(opened):
    assert not is_ultralytics(opened)
