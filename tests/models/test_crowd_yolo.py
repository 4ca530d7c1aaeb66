import numpy as np
import pytest
import torch
from networks import build, count, random_rows
from torch.testing import assert_close
from torchvision.ops import box_iou

from pedestrian_ext.data.generated import draw_scene
from pedestrian_ext.data.loading.augment import NO_AUGMENTATION, Augmentation, Tile
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep.rows import read_sweep
from pedestrian_ext.models import CrowdHead, TaperedFPN
from pedestrian_ext.models.complexity import count_gflops
from pedestrian_ext.models.heads import assigner
from pedestrian_ext.models.heads.crowd import crowding_of
from pedestrian_ext.models.layers.contrast import LocalContrast


def test_it_keeps_to_its_budget_and_each_switch_takes_a_part_out():
    model = build("crowd-yolo.py")
    assert count(model) <= 3_000_000 and count_gflops(model, 640) <= 10
    assert model.bbox_head.head_module.featmap_strides == [4, 8, 16, 32]
    bare = build("crowd-yolo.py", p2=False, contrast=False)
    assert bare.bbox_head.head_module.featmap_strides == [8, 16, 32]
    assert [any(isinstance(m, LocalContrast) for m in x.modules()) for x in (model, bare)] == [True, False]


@pytest.mark.parametrize("people", [(0, 0), (1, 0, 1), (40, 0, 7, 90)])
def test_crowding_is_the_largest_overlap_within_an_image_and_class(people, monkeypatch):
    monkeypatch.setitem(assigner.PAIRS, "cpu", 500)  # several blocks
    torch.manual_seed(0)
    rows = random_rows(people, 96, classes=2)[torch.randperm(sum(people))]
    targets = assigner.Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:])
    overlaps = box_iou(targets.boxes, targets.boxes) * (rows[:, None, :2] == rows[:, :2]).all(2)
    expected = torch.tensor([row.max() for row in overlaps.fill_diagonal_(0)])
    assert_close(crowding_of(targets, targets), expected)


def test_the_head_refuses_a_suppression_that_it_would_not_run():
    module = {"type": "V8HeadModule", "num_classes": 1, "in_channels": [16, 16, 16]}
    with pytest.raises(InputError, match="its own suppression"):
        CrowdHead(module, test_cfg={"nms": {"type": "nms", "iou_threshold": 0.5, "offset": 1}})


def test_the_neck_is_widened_as_mmyolos_are():
    neck = TaperedFPN([256, 512, 1024], [128, 256, 384], widen_factor=0.25)
    levels = neck([torch.rand(2, width, side, side) for width, side in ((64, 8), (128, 4), (256, 2))])
    assert [x.shape[1:] for x in levels] == [(32, 8, 8), (64, 4, 4), (96, 2, 2)]


def test_even_fog_drops_out_of_the_normalised_image():
    torch.manual_seed(0)
    image, layer = torch.rand(2, 3, 64, 96), LocalContrast(floor=0)
    assert_close(layer(0.2 * image + 0.7), layer(image), atol=1e-4, rtol=0)
    assert 0.9 < layer(image).abs().mean() < 1.1
    assert LocalContrast()(torch.full_like(image, 0.4)).abs().max() < 1e-4
    last = image.bfloat16().contiguous(memory_format=torch.channels_last)
    assert layer(last).is_contiguous(memory_format=torch.channels_last)
    assert_close(layer(last).float(), layer(image), atol=0.05, rtol=0)


@pytest.mark.parametrize("weather", ["fog", "low_light"])
def test_weather_lowers_contrast_and_leaves_the_boxes_and_the_source(weather):
    pixels, _ = draw_scene(np.random.default_rng(1), (96, 96), 3)
    tile, before = Tile(pixels, np.array([[0, 10, 10, 40, 80, 0.0]])), pixels.copy()
    out = np.empty_like(pixels)
    rows = Augmentation(**vars(NO_AUGMENTATION) | {weather: 1}).apply([tile], out, np.random.default_rng(0))
    assert out.std() < 0.9 * pixels.std()
    assert (rows == tile.rows).all() and (pixels == before).all()


def test_generated_companions_overlap_heavily():
    boxes = torch.tensor(draw_scene(np.random.default_rng(0), (640, 448), 12, pairs=True)[1])
    boxes[:, 2:] += boxes[:, :2]
    overlaps = box_iou(boxes[::2], boxes[1::2]).diagonal()
    assert len(overlaps) == 12 and overlaps.min() > 0.37 and 0.7 < overlaps.max() < 0.88


def test_the_comparison_gives_others_the_very_recipe_of_crowd_yolo():
    ours = load_config("crowd-yolo.py", {})
    rows = [row for row in read_sweep("crowd-yolo_comparison.py").rows if "new recipe" in row.name]
    assert rows
    for row in rows:
        cfg = load_config(row.config, *row.layers)
        assert all(cfg[key] == ours[key] for key in ("optim_wrapper", "schedule", "ema", "augment"))
        assert cfg.model.bbox_head.cls_weight == ours.model.bbox_head.cls_weight
