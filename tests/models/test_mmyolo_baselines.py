"""Our configs of MMYOLO's models against the stock configs that they stand for."""

import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS
from networks import build, random_rows, shake
from torch.testing import assert_close

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.ema import WeightAverage
from pedestrian_ext.engine.settings import set_class_count
from pedestrian_ext.models.layout import use_channels_last

STOCK = {
    "yolov5n.py": "yolov5/yolov5_n-v61_syncbn_fast_8xb16-300e_coco.py",
    "yolov6n.py": "yolov6/yolov6_n_syncbn_fast_8xb32-300e_coco.py",
    "yolov7-tiny.py": "yolov7/yolov7_tiny_syncbn_fast_8x16b-300e_coco.py",
    "rtmdet-tiny.py": "rtmdet/rtmdet_tiny_syncbn_fast_8xb32-300e_coco.py",
}
SIDE, IMAGES = 128, 3
# What turns each stock loss into our sum over images. The stock objectness weight is set for 640 px.
FACTORS = {
    "yolov5n.py": {"loss_obj": (SIDE / 640) ** 2},
    "yolov6n.py": {"loss_cls": IMAGES / 32, "loss_bbox": IMAGES / 32},
    "yolov7-tiny.py": {"loss_obj": (SIDE / 640) ** 2},
    "rtmdet-tiny.py": {"loss_cls": IMAGES, "loss_bbox": IMAGES},
}


@pytest.fixture(scope="module", params=STOCK)
def pair(request, tmp_path_factory):
    """Both models with 80 classes and the same weights."""
    file = tmp_path_factory.mktemp("stock") / "stock.py"
    file.write_text(f"_base_ = 'mmyolo::{STOCK[request.param]}'")
    theirs, ours = Config.fromfile(file).model, load_config(request.param).model
    for _, part in list(nested_dicts(theirs, "")):
        part.pop("init_cfg", None)  # RTMDet's would download ImageNet weights.
    theirs.test_cfg.update(ours.test_cfg)
    set_class_count(ours, tuple(map(str, range(80))))
    init_default_scope("mmyolo")
    torch.manual_seed(0)
    ours, theirs = MODELS.build(ours), MODELS.build(theirs)
    ours.init_weights()
    theirs.load_state_dict(shake(ours, 0.02).state_dict())
    use_channels_last(ours)
    return request.param, ours, theirs


@pytest.mark.parametrize("epoch", [0, 10])  # YOLOv6 changes its assigner.
def test_the_losses_are_mmyolos(pair, epoch):
    config, ours, theirs = pair
    MessageHub.get_current_instance().update_info("epoch", epoch)
    torch.manual_seed(epoch)
    images, rows = torch.randint(256, (IMAGES, 3, SIDE, SIDE)).byte(), random_rows([25, 0, 4], SIDE, 80)

    def losses(model):
        batch = {"inputs": images, "data_samples": {"bboxes_labels": rows.clone()}}
        return model.train()(**model.data_preprocessor(batch, True), mode="loss")

    expected = {name: loss.sum() * FACTORS[config].get(name, 1) for name, loss in losses(theirs).items()}
    assert expected["loss_bbox"] > 0
    assert_close(losses(ours), expected, rtol=1e-3, atol=1e-6)


def test_the_detections_are_mmyolos(pair):
    _, ours, theirs = pair
    torch.manual_seed(0)
    image = torch.randint(256, (3, 64, 96)).byte()
    meta = {"ori_shape": (100, 192), "scale_factor": (0.5, 0.5), "pad_param": (7, 7, 0, 0)}
    with torch.no_grad():
        ours.eval(), theirs.eval()
        ours.test_cfg.score_thr = theirs.bbox_head.test_cfg.score_thr = 1e-4
        found, expected = (
            model.test_step({"inputs": [image], "data_samples": [DetDataSample(metainfo=meta)]})[
                0
            ].pred_instances
            for model in (ours, theirs)
        )
    assert len(found) == len(expected) > 20
    assert_close(found.scores, expected.scores, rtol=1e-3, atol=1e-6)
    expected.bboxes[:, 2:].clamp_(min=expected.bboxes[:, :2])  # MMYOLO lets a box turn inside out.
    assert torch.cdist(found.bboxes[:20], expected.bboxes).amin(1).max() < 0.2


@pytest.mark.parametrize("config", STOCK)
def test_an_ignore_region_teaches_nothing(config):
    MessageHub.get_current_instance().update_info("epoch", 0)
    model, images = build(config), torch.rand(2, 3, 64, 64)
    everywhere = torch.tensor([[0, -1, 0, 0, 64, 64], [1, 0, 0, 0, 64, 64.0]])

    def gradient(regions):
        model.zero_grad()
        sum(
            model.loss(images, {"bboxes_labels": everywhere[:0], "ignored_labels": regions}).values()
        ).backward()
        return sum(p.grad.abs().sum() for p in model.parameters())

    assert gradient(everywhere) == 0 < gradient(everywhere[:1])


def test_with_one_class_the_score_that_trains_is_the_score_that_predicts():
    model, images = shake(build("yolov5n.py")), torch.rand(2, 3, 64, 64)
    for conv in model.bbox_head.head_module.convs_pred:
        conv.bias.data.zero_()  # The class score is now far from 1.
    levels = model.candidates(images)[1].split([3 * 64, 3 * 16, 3 * 4], 1)
    expected = sum(
        weight * -(1 - scores).log().mean() for weight, scores in zip((4, 1, 0.4), levels, strict=True)
    )
    loss = model.loss(images, {"bboxes_labels": torch.empty(0, 6)})["loss_obj"]
    assert_close(loss, expected * len(images) * (64 / 640) ** 2)


def test_rtmdets_shared_kernels_are_averaged_like_any_other():
    model = build("rtmdet-tiny.py")
    average = WeightAverage(model, decay=0.9, ramp=0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 1
    average.update()
    for averaged, latest in zip(average.model.parameters(), model.parameters(), strict=True):
        assert_close(averaged, latest - 0.9)
