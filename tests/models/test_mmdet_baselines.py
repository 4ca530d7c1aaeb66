import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.dense_heads import SSDHead
from mmdet.models.task_modules.assigners import MaxIoUAssigner
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.config import Config
from mmengine.hub import get_config
from mmengine.structures import InstanceData
from networks import count, random_rows
from torch.testing import assert_close

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.models.complexity import count_gflops
from pedestrian_ext.models.layout import use_channels_last
from pedestrian_ext.models.mmdet_baselines import assigner
from pedestrian_ext.models.mmdet_baselines.assigner import CrowdIoUAssigner

STOCK = {
    "ssd512.py": ("ssd/ssd512_coco.py", 24_386_328),
    "detr.py": ("detr/detr_r50_8xb2-150e_coco.py", 41_554_758),
    "faster-rcnn.py": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", 41_348_181),
    "mask-rcnn.py": ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", 43_971_158),
}
each = pytest.mark.parametrize("config", STOCK)
NO_ROWS = torch.empty(0, 6)


@functools.cache
def stock_config(config):
    return get_config(f"mmdet::{STOCK[config][0]}")


def with_few_rois(model):
    if "roi_head" in model:
        model.train_cfg.rcnn.sampler.num = 8
        (model.get("test_proposals") or model.test_cfg.rpn).max_per_img = 10
    return model


@functools.cache
def ours(config):
    torch.manual_seed(0)
    model = MODELS.build(with_few_rois(load_config(config).model))
    if config == "ssd512.py":  # Its L2 norm has no default weights.
        model.init_weights()
    use_channels_last(model)
    return model


def stock(config):
    cfg = with_few_rois(Config(stock_config(config).to_dict()).model)
    for _, part in nested_dicts(cfg, ""):
        if "num_classes" in part:
            part["num_classes"] = 1
    if config == "ssd512.py":  # mmdet's std of 1 suits only Caffe's VGG weights.
        cfg.data_preprocessor.std = stock_config("detr.py").model.data_preprocessor.std
    cfg.test_cfg.get("rcnn", cfg.test_cfg).update(score_thr=0.001, nms_pre=30000)
    model = MODELS.build({**cfg, "_scope_": "mmdet"})
    model.load_state_dict(ours(config).state_dict())
    return model


def pixels(images, height, width):
    return torch.randint(256, (images, height, width, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def losses(model, inputs, samples):
    torch.manual_seed(1)
    return model(**model.data_preprocessor({"inputs": inputs, "data_samples": samples}, True), mode="loss")


def described(height, width, **others):
    meta = {"ori_shape": (height, width), "img_shape": (height, width), "scale_factor": (1.0, 1.0)}
    return DetDataSample(metainfo=meta | others)


@each
def test_the_size_optimiser_and_schedule_are_mmdets(config):
    cfg, theirs = load_config(config), stock_config(config)
    assert count(ours(config)) == STOCK[config][1]
    assert all(parameter.requires_grad for parameter in ours(config).parameters())
    cfg.optim_wrapper.optimizer.pop("fused", None)
    for key in "optimizer", "paramwise_cfg":
        assert cfg.optim_wrapper.get(key) == theirs.optim_wrapper.get(key)
    assert cfg.optim_wrapper.clip_grad == theirs.optim_wrapper.get("clip_grad", {"max_norm": 35})
    batch = theirs.auto_scale_lr.base_batch_size
    assert cfg.optim_wrapper.nominal_batch_size == ours(config).base_batch_size == batch
    steps = theirs.param_scheduler[-1]
    assert list(cfg.schedule.drop_at) == pytest.approx([epoch / steps.end for epoch in steps.milestones])


@each
@torch.no_grad()
def test_losses_and_detections_are_those_of_the_stock_config(config, monkeypatch):
    monkeypatch.setattr(SSDHead, "loss_cls", None, raising=False)
    mine, theirs = ours(config).eval(), stock(config).eval()
    torch.manual_seed(0)
    side, people = (288, [3]) if config == "ssd512.py" else (64, [3, 0])
    inputs, rows = pixels(len(people), side, side), random_rows(people, side).round()
    samples = []
    for image in range(len(people)):
        boxes = rows[rows[:, 0] == image, 2:]
        masks = np.zeros((len(boxes), side, side), np.uint8)
        for mask, (x1, y1, x2, y2) in zip(masks, boxes.int().tolist(), strict=True):
            mask[y1:y2, x1:x2] = 1
        samples.append(described(side, side))
        samples[-1].gt_instances = InstanceData(
            bboxes=boxes, labels=torch.zeros(len(boxes), dtype=int), masks=BitmapMasks(masks, side, side)
        )
    expected = theirs.parse_losses(losses(theirs, list(inputs), samples))[1]
    total, logged = mine.parse_losses(losses(mine, inputs, {"bboxes_labels": rows}))
    expected.pop("acc", None)
    assert_close({k: v / len(people) for k, v in logged.items()}, dict(expected), atol=2e-3, rtol=1e-4)
    assert_close(total, logged["loss"] / mine.base_batch_size)

    found, wanted = (
        model.test_step({"inputs": inputs[:1], "data_samples": [described(side, side)]})[0].pred_instances
        for model in (mine, theirs)
    )
    assert len(found) >= len(wanted) > 0
    assert_close(found.scores[:5], wanted.scores[:5])
    assert torch.cdist(wanted.bboxes[:5], found.bboxes, p=1).amin(1).max() < 0.01


@each
def test_in_bf16_every_loss_is_float32_and_a_region_spares_the_background(config):
    torch.manual_seed(0)
    model, inputs = ours(config).train(), pixels(2, 64, 96)
    rows, everything = (
        torch.tensor([[0, 0, 10, 5, 40, 55.0]]),
        torch.tensor([[i, -1, -999, -999, 999, 999.0] for i in (0, 1)]),
    )
    with torch.autocast("cpu", torch.bfloat16):
        plain = losses(model, inputs, {"bboxes_labels": rows, "ignored_labels": NO_ROWS})
        with torch.no_grad():
            spared = losses(model, inputs, {"bboxes_labels": rows, "ignored_labels": everything})
            empty = losses(model, inputs, {"bboxes_labels": NO_ROWS, "ignored_labels": everything})
    assert all(value.dtype == torch.float32 and value > 0 for value in plain.values())
    assert 0 < spared["loss_cls"] != plain["loss_cls"]
    assert empty.keys() == plain.keys() and sum(empty.values()) == 0
    model.parse_losses(plain)[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    model.zero_grad()


@each
@torch.no_grad()
def test_boxes_return_to_the_original_image(config):
    model, inputs = ours(config).eval(), pixels(1, 32, 64)
    samples = [described(32, 64), described(72, 192, scale_factor=(1 / 3, 1 / 3), pad_param=(4, 4, 0, 0))]
    batches = ({"inputs": inputs, "data_samples": [sample]} for sample in samples * 2)
    plain, moved, _, again = (model.test_step(batch)[0].pred_instances.bboxes for batch in batches)
    assert len(plain) and torch.equal(moved, again)
    assert_close(
        moved, ((plain - torch.tensor([0, 4, 0, 4])) * 3).clamp(min=0).minimum(torch.tensor([192, 72] * 2))
    )


def test_ssds_smallest_levels_have_the_same_gradient_in_bf16():
    torch.manual_seed(0)
    level, x, gradients = ours("ssd512.py").neck.extra_layers[3], torch.rand(4, 256, 1, 1), []
    for mixed in False, True:
        torch.full((2**16,), torch.nan)  # Freed at once, for a kernel that reads memory it never wrote.
        with torch.autocast("cpu", torch.bfloat16, mixed):
            gradients += torch.autograd.grad(level(x).sum(), level[-1].conv.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.2 * gradients[0].norm()


def test_the_mask_logits_of_one_class_start_small():
    head = MODELS.build(
        load_config("mask-rcnn.py").model.roi_head.mask_head | {"num_classes": 1, "_scope_": "mmdet"}
    )
    head.init_weights()
    assert head(torch.randn(1, 256, 14, 14)).abs().max() < 1


def test_an_r_cnn_is_counted_with_all_its_proposals():
    box_head = 2 * (256 * 49 * 1024 + 1024 * 1024 + 1024 * 6) / 1e9
    more = MODELS.build(load_config("faster-rcnn.py", {"model.test_proposals.max_per_img": 30}).model)
    assert count_gflops(more, 64) - count_gflops(ours("mask-rcnn.py"), 64) == pytest.approx(20 * box_head)


@given(
    seed=st.integers(0, 999),
    people=st.integers(0, 12),
    low_quality=st.booleans(),
    assign_all=st.booleans(),
    least=st.sampled_from([0.0, 0.3]),
)
def test_assigning_in_chunks_is_mmdets_assigning(seed, people, low_quality, assign_all, least):
    torch.manual_seed(seed)
    rows = (random_rows([people], 64, classes=3) / 8).round() * 8  # for ties
    targets = InstanceData(bboxes=rows[:, 2:], labels=torch.randint(3, (people,)))
    anchors = InstanceData(priors=(random_rows([200], 64)[:, 2:] / 8).round() * 8)
    regions = InstanceData(bboxes=random_rows([4], 64)[:, 2:])
    iou = {"iou_calculator": {"type": "mmdet.BboxOverlaps2D"}}  # whatever scope an earlier test left
    options = dict(min_pos_iou=least, match_low_quality=low_quality, gt_max_assign_all=assign_all, **iou)
    expected = MaxIoUAssigner(0.6, 0.3, **options).assign(anchors, targets)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assigner, "PAIRS", 600)
        lean = CrowdIoUAssigner(0.6, 0.3, ignore_iof_thr=0.5, **options)
        plain, spared = lean.assign(anchors, targets), lean.assign(anchors, targets, regions)
    for name in "gt_inds", "labels", "max_overlaps":
        assert torch.equal(getattr(plain, name), getattr(expected, name))

    far_away = InstanceData(bboxes=torch.tensor([[99.0, 99, 100, 100]]), labels=torch.zeros(1, dtype=int))
    stock_rule = MaxIoUAssigner(0.6, 0.3, match_low_quality=False, ignore_iof_thr=0.5, **iou)
    inside = stock_rule.assign(anchors, far_away, regions).gt_inds == -1
    assert torch.equal(spared.gt_inds, expected.gt_inds.masked_fill(inside & (expected.gt_inds == 0), -1))


def test_mask_targets_are_mmdets_from_whole_bitmaps():
    torch.manual_seed(0)
    person, whole = torch.tensor([[20.0, 10, 76, 122]]), np.zeros((1, 140, 100), np.uint8)
    small = (torch.rand(1, 4, 4) > 0.5).to(torch.uint8).repeat_interleave(14, 1).repeat_interleave(14, 2)
    whole[:, 10:122, 20:76] = small.repeat_interleave(2, 1)
    rois, owners = (
        torch.tensor([[14.2, 5.3, 70.1, 100.4], [30.3, 30.1, 90.2, 135.7]]),
        torch.zeros(2, dtype=int),
    )
    sampled = Config({"pos_priors": rois, "pos_gt_bboxes": person[owners], "pos_assigned_gt_inds": owners})
    head = ours("mask-rcnn.py").roi_head.mask_head
    targets = head.get_targets([sampled], [InstanceData(masks=small)], Config({"mask_size": 28}))
    expected = BitmapMasks(whole, 140, 100).crop_and_resize(rois, (28, 28), owners).to_ndarray()
    assert 0.1 < expected.mean() < 0.9 and (targets.numpy() == expected).mean() > 0.98
