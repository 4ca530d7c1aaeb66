"""YOLOv9t, YOLO-World-n and RT-DETR-l. tests/weights/test_ultralytics.py compares them with the originals."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmcv.cnn.bricks.transformer import MultiheadAttention
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS
from networks import count, random_rows, shake
from torch.testing import assert_close

from pedestrian_ext.data.annotations import ANY_CLASS
from pedestrian_ext.data.loading.augment import GREY
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.complexity import count_gflops
from pedestrian_ext.models.heads.assigner import Targets
from pedestrian_ext.models.layers.rep import RepConv
from pedestrian_ext.models.rt_detr.decoder import Decoded, Guesses, RTDETRDecoder
from pedestrian_ext.models.rt_detr.denoising import Denoiser, hidden_from
from pedestrian_ext.models.rt_detr.loss import RTDETRLoss
from pedestrian_ext.models.yolo_world import TextMatrix, TextSimilarity


def unstarted(config, num_classes=None, **overrides):
    init_default_scope("mmyolo")
    cfg = load_config(config, {f"model.{key}": value for key, value in overrides.items()}).model
    return MODELS.build({**cfg, "num_classes": num_classes})


@pytest.fixture(scope="module")
def rt_detr():
    torch.manual_seed(0)
    return unstarted("rt-detr-l.py")


@pytest.mark.parametrize(
    ("config", "one_class", "published"),
    [
        ("yolov9t.py", 2_005_587, 2_128_720 - 16),
        ("yolo-world-n.py", 3_543_679, 3_695_183 - 16),
        ("rt-detr-l.py", 32_808_131, 32_970_476),
    ],
)
def test_sizes(config, one_class, published):
    assert count(unstarted(config)) == one_class
    assert count(unstarted(config, 80)) == published


def test_a_folded_rep_conv_is_its_two_branches_and_counts_as_both():
    layer, x = shake(RepConv(3)).eval(), torch.randn(2, 3, 7, 5)
    branches = layer(x)
    with torch.no_grad():
        assert_close(layer(x), branches)
    assert count_gflops(layer, 10) == 2 * 100 * 3 * 3 * (9 + 1) / 1e9


@pytest.mark.parametrize("training", [True, False])
def test_text_similarity_equals_its_plain_form(training):
    torch.manual_seed(0)
    text = TextMatrix(3).double()
    fast = shake(TextSimilarity(8, text.rows)).double().train(training)
    plain, x = copy.deepcopy(fast), torch.randn(2, 8, 5, 3).double().add_(1).requires_grad_()
    similarity = torch.einsum("bdyx,cd->bcyx", plain.bn(plain.embed(x)), F.normalize(text.matrix))
    results = []
    for layer, out in (fast, fast(x)), (plain, similarity * plain.log_scale.exp() + plain.logit_bias):
        results.append(
            (out, torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()]), layer.state_dict())
        )
    assert_close(*results)


def test_text_similarity_counts_as_published():
    assert count_gflops(TextSimilarity(3, TextMatrix(2).rows), 10) == 2 * 100 * 512 * (3 + 2) / 1e9


def test_random_text_vectors_are_orthonormal_and_do_not_follow_the_seed():
    torch.manual_seed(1)
    first = TextMatrix(5).matrix
    torch.manual_seed(2)
    assert torch.equal(TextMatrix(5).matrix, first)
    assert_close(first @ first.T, torch.eye(5))


def test_a_text_file_is_read_once_and_then_lives_in_the_checkpoint(tmp_path):
    vectors, path = np.random.default_rng(0).normal(size=(2, 512)).astype(np.float16), tmp_path / "text.npy"
    np.save(path, vectors)
    model, images = unstarted("yolo-world-n.py", 2, text_file=str(path)).eval(), torch.rand(1, 3, 64, 64)
    before = copy.deepcopy(model)
    model.init_weights()
    assert_close(model.state_dict()["text.matrix"], F.normalize(torch.from_numpy(vectors).float()))
    assert not torch.allclose(model(images)[0], before(images)[0], atol=1e-5, rtol=0)
    path.unlink()
    elsewhere = unstarted("yolo-world-n.py", 2, text_file=str(path)).eval()
    for other in before, elsewhere:
        other.load_state_dict(model.state_dict())
        assert_close(other(images), model(images), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "not a .npy file"),
        (b"person\r\n", "not a .npy file"),
        (np.array([{}], object), "not a .npy file"),
        (np.ones((3, 512)), r"shape \(3, 512\)\. Write an array of shape \(2, 512\)"),
        (np.full((2, 512), "a"), "<U1 values"),
        (np.zeros((2, 512)), "zero or not finite"),
        (np.full((2, 512), np.nan), "zero or not finite"),
    ],
)
def test_a_bad_text_file_is_refused(tmp_path, content, message):
    path = tmp_path / "text.npy"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        np.save(path, content)
    with pytest.raises(InputError, match=message):
        TextMatrix(2).read(path)


def targets_of(rows):
    rows = torch.as_tensor(rows, dtype=torch.float32).view(-1, 6)
    return Targets(rows[:, 0].long(), rows[:, 1].long(), rows[:, 2:])


@pytest.mark.parametrize("people", [[3, 0], [0, 0], [500, 1]])
def test_rt_detr_gives_every_parameter_a_finite_gradient_in_bf16(rt_detr, people):
    rt_detr.train().zero_grad()
    batch = {"bboxes_labels": random_rows(people, 64), "ignored_labels": random_rows([1, 1], 64)}
    with torch.autocast("cpu", torch.bfloat16):
        losses = rt_detr.loss(torch.rand(2, 3, 64, 64), batch)
    assert all(value.dtype == torch.float32 and value.isfinite() for value in losses.values())
    rt_detr.parse_losses(losses)[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in rt_detr.parameters())
    tokens = 8**2 + 4**2 + 2**2
    assert losses["unassigned"] == pytest.approx(max(people[0] - tokens, 0) / max(sum(people), 1))


def test_rt_detr_passes_on_a_loss_that_is_not_finite():
    guesses = Guesses(torch.full((1, 1, 3, 1), torch.nan), torch.full((1, 1, 3, 4), torch.nan))
    losses = RTDETRLoss()(Decoded(guesses, guesses, None), targets_of([0, 0, 0, 0, 1, 1]), targets_of([]))
    assert losses["loss_cls"].isnan()


@pytest.mark.parametrize(("label", "counted"), [(ANY_CLASS, [False, False]), (1, [True, False])])
def test_an_unpaired_query_mostly_inside_a_region_has_no_loss(label, counted):
    person, mostly, partly = [0.1, 0.1, 0.2, 0.3], [0.44, 0.1, 0.54, 0.3], [0.46, 0.1, 0.56, 0.3]
    boxes = bbox_xyxy_to_cxcywh(torch.tensor([person, mostly, partly])).expand(2, 2, 3, 4)
    logits = torch.zeros(2, 2, 3, 2, requires_grad=True)
    decoded = Decoded(Guesses(logits, boxes), None, None)
    losses = RTDETRLoss()(decoded, targets_of([1, 0, *person]), targets_of([1, label, 0, 0, 0.5, 1]))
    has_loss = torch.autograd.grad(losses["loss_cls"], logits)[0] != 0
    assert has_loss[:, 0].all(), "the other image has no region"
    assert has_loss[:, 1].tolist() == [[[True, True], counted, [True, True]]] * 2


@pytest.mark.parametrize(("people", "groups"), [([3, 0, 7], 14), ([500, 40], 1), ([1], 100)])
def test_denoising_queries_are_bounded_and_start_at_their_targets(people, groups):
    torch.manual_seed(0)
    rows = random_rows(people, 1, classes=4)
    targets, denoiser = targets_of(rows[torch.randperm(len(rows))]), Denoiser(4, 8)
    denoiser.box_noise_scale = denoiser.label_noise_scale = 1e-9
    noisy = denoiser(targets, len(people))
    assert noisy.contents.shape[1] == 2 * groups * min(max(people), 100) <= 200
    queries, rows = noisy.pairs
    images = targets.images[rows]
    assert len(rows.unique()) * groups == len(rows) == groups * sum(min(n, 100) for n in people)
    assert_close(bbox_cxcywh_to_xyxy(noisy.box_logits[images, queries].sigmoid()), targets.boxes[rows])
    assert_close(noisy.contents[images, queries], denoiser.label_embedding(targets.labels[rows]))
    denoiser.num_matching_queries = 5
    assert torch.equal(hidden_from(noisy, 5), denoiser.generate_dn_mask(min(max(people), 100), groups, "cpu"))


def test_denoising_tells_the_other_queries_nothing():
    torch.manual_seed(0)
    decoder = shake(RTDETRDecoder(1, num_queries=10, num_layers=2), 0.02).eval()
    levels = [torch.randn(2, 256, side, side) for side in (8, 4, 2)]
    assert_close(
        decoder(levels, targets_of(random_rows([4, 1], 1))).free, decoder(levels).free, atol=1e-4, rtol=0
    )


@torch.no_grad()
@pytest.mark.parametrize("tall", [False, True])
def test_rt_detr_finds_the_same_with_or_without_the_square_padding(rt_detr, tall):
    def found(images, padding):
        pads = (0, 0, padding, padding) if tall else (padding, padding, 0, 0)
        meta = {"ori_shape": (192, 64) if tall else (64, 192), "scale_factor": (0.5, 0.5), "pad_param": pads}
        batch = {"inputs": images.mT if tall else images, "data_samples": [DetDataSample(metainfo=meta)]}
        return rt_detr.eval().test_step(batch)[0].pred_instances

    images = torch.randint(256, (1, 3, 32, 96), dtype=torch.uint8)
    narrow, square = found(images, 0), found(F.pad(images, (0, 0, 32, 32), value=GREY), 32)
    assert len(narrow) > 50 and narrow.bboxes.max() > 150
    assert_close(narrow.bboxes, square.bboxes)
    assert_close(narrow.scores, square.scores)
    assert torch.equal(narrow.scores, narrow.scores.sort(descending=True).values)


def test_rt_detr_refuses_settings_of_nms():
    with pytest.raises(InputError, match="no NMS"):
        unstarted("rt-detr-l.py", **{"test_cfg.nms.iou_threshold": 0.5})


def test_rt_detr_has_no_dropout_even_after_a_detr_was_built():
    MultiheadAttention(8, 1, dropout=0.1)  # as DETR's config builds it
    init_default_scope("mmyolo")
    model = MODELS.build(load_config("rt-detr-l.py").model)
    assert {module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)} == {0}
