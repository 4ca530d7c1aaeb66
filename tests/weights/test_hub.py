"""Weights from huggingface.co against the libraries that they were published for. Skipped when offline."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from mmdet.registry import MODELS
from safetensors.torch import load_file
from torch.testing import assert_close

from pedestrian_ext import Detector
from pedestrian_ext.data.fitting import resized
from pedestrian_ext.data.images import read_image
from pedestrian_ext.engine import commands
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.weights.loading import load_what_fits
from pedestrian_ext.weights.needs import meet_needs, needs_of
from pedestrian_ext.weights.opening import open_weights
from pedestrian_ext.weights.sources import locate

DETR = "hf://facebook/detr-resnet-50"


def downloaded(source):
    try:
        return locate(source)
    except InputError as error:
        pytest.skip(str(error))


def as_imagenet(bgr):
    rgb = torch.from_numpy(bgr).flip(2).permute(2, 0, 1)[None] / 255
    return torchvision.transforms.functional.normalize(rgb, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def backbone_outputs(config, source, image):
    downloaded(source)
    cfg, given = load_config(config).model, open_weights(source)
    assert meet_needs(cfg, needs_of(given, ["person"])) == []
    model = MODELS.build(cfg).eval()
    assert "with no class's row" in load_what_fits(model, given, ["person"])
    batch = {"inputs": torch.from_numpy(image).permute(2, 0, 1)[None], "data_samples": []}
    return model.backbone(model.data_preprocessor(batch)["inputs"])


class LastStage(torchvision.models.ResNet):
    """In place of timm's ResNet-50, which is the same network and the only thing that would need timm."""

    channels = (2048,)

    def __init__(self, _config=None):
        super().__init__(torchvision.models.resnet.Bottleneck, [3, 4, 6, 3])
        self.avgpool = self.fc = torch.nn.Identity()

    def forward(self, x):
        return [torch.nn.Sequential(*self.children())(x)]


@torch.no_grad()
def test_detr_finds_what_transformers_finds(scenes, tmp_path, monkeypatch, peer):
    downloaded(f"{DETR}/config.json")
    folder = downloaded(DETR).parent
    monkeypatch.syspath_prepend(peer)
    from transformers.models.detr import modeling_detr

    monkeypatch.setattr(modeling_detr, "load_backbone", LastStage)
    image = resized(read_image(next((scenes / "images").iterdir())), 288, 192)
    theirs = modeling_detr.DetrForObjectDetection.from_pretrained(folder).eval()(as_imagenet(image))
    scores, order = theirs.logits[0].softmax(-1)[:, 1].sort(descending=True)
    corners = torchvision.ops.box_convert(theirs.pred_boxes[0, order], "cxcywh", "xyxy").clamp(0, 1)

    out = commands.convert("detr.py", DETR, tmp_path / "detr.pth", {"classes": "person", "img_size": 288})
    found, passed = Detector(out, 0.001)(image), scores >= 0.001
    assert passed.sum() >= 3
    assert found.scores == pytest.approx(scores[passed].numpy(), abs=1e-4)
    assert found.boxes == pytest.approx(corners[passed].numpy() * [288, 192, 288, 192], abs=0.05)


@torch.no_grad()
def test_timms_resnet_gives_torchvisions_features():
    source, image = (
        "hf://timm/resnet50.a1_in1k",
        np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8),
    )
    resnet = LastStage().eval()
    assert not resnet.load_state_dict(load_file(downloaded(source)), strict=False).missing_keys
    [expected] = resnet(as_imagenet(image))
    assert_close(backbone_outputs("faster-rcnn.py", source, image)[-1], expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@torch.no_grad()
def test_timms_vgg_gives_torchvisions_features():
    source, image = (
        "hf://timm/vgg16.tv_in1k",
        np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8),
    )
    state, vgg = (
        load_file(downloaded(source)),
        torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]),
    )
    vgg.load_state_dict(
        {name.removeprefix("features."): x for name, x in state.items() if "features" in name}
    )
    fine, coarse = backbone_outputs("ssd512.py", source, image)
    assert_close(fine, vgg[:23](as_imagenet(image)), atol=1e-3, rtol=1e-3)

    x = F.max_pool2d(vgg[:30](as_imagenet(image)), 3, 1, 1)
    x = F.conv2d(
        x, state["pre_logits.fc1.weight"][::4, :, ::3, ::3], state["pre_logits.fc1.bias"][::4], 1, 6, 6
    )
    x = F.conv2d(x.relu(), state["pre_logits.fc2.weight"][::4, ::4], state["pre_logits.fc2.bias"][::4])
    assert_close(coarse, x.relu(), atol=1e-3, rtol=1e-3)
