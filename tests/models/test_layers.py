import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from networks import count, shake
from torch import nn
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from pedestrian_ext.errors import InputError
from pedestrian_ext.models import ASFF4, ASSA, C3ASSA, FEM, IRASSA, C2fRFA, RFAConv
from pedestrian_ext.models.layers import deform
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.layers.dyhead import DyHeadBlock
from pedestrian_ext.models.layers.routing import doubled, joined
from pedestrian_ext.models.layout import use_channels_last


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pyramid(channels, side=16):
    return [torch.randn(2, c, side >> n, 2 * side >> n, dtype=torch.float64) for n, c in enumerate(channels)]


@pytest.mark.parametrize(
    ("make", "parameters"),
    [
        (lambda: FEM(128), 64_136),
        (lambda: FEM(256), 255_248),
        (lambda: ASSA(256), 266_570),
        (lambda: IRASSA(32), 22_484),
        (lambda: IRASSA(64), 85_926),
        (lambda: IRASSA(128), 335_690),
        (lambda: C3ASSA(256, 64), 45_268),
        (lambda: RFAConv(64), 43_904),
        (lambda: C2fRFA(64, num_blocks=2), 56_576),
        (lambda: DyHeadBlock(64), 132_012),
    ],
)
def test_parameter_counts(make, parameters):
    assert count(make()) == parameters


@pytest.mark.parametrize("groups", [1, 4])
def test_folded_batch_norm_equals_the_separate_layers(groups):
    unit, x = shake(Conv(4, 8, stride=2, groups=groups)).double().eval(), torch.randn(2, 4, 7, 9).double()
    with torch.no_grad():
        assert_close(unit(x), F.silu(unit.bn(unit.conv(x))))


def test_fem_with_a_neutral_gate_adds_one_and_a_half_inputs():
    fem, x = FEM(32).eval(), torch.randn(2, 32, 6, 5)
    nn.init.zeros_(fem.gate[2].weight), nn.init.zeros_(fem.gate[2].bias)
    reduced = fem.reduce(x)
    assert_close(fem(x), fem.project(torch.cat([reduced, fem.local(reduced)], 1) + 1.5 * x))


def assa_window_by_window(assa, x):
    side, out = assa.window, x.clone()
    sparse, dense = assa.blend.weight.softmax(0)
    for top, left in itertools.product(range(0, x.shape[2], side), range(0, x.shape[3], side)):
        window = x[:, :, top : top + side, left : left + side]
        places = list(itertools.product(*map(range, window.shape[2:])))
        rows = [
            [(y - v + side - 1) * (2 * side - 1) + u - w + side - 1 for v, w in places] for y, u in places
        ]
        bias = assa.position.weight[torch.tensor(rows)].permute(2, 0, 1)
        parts = assa.qkv(assa.norm(window.flatten(2).mT)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (-1, 32)).transpose(1, 2) for part in parts)
        squared = (q @ k.mT / 32**0.5 + bias).relu() ** 2
        mixed = sparse * squared @ v + dense * F.scaled_dot_product_attention(q, k, v, bias)
        update = assa.project(mixed.transpose(1, 2).flatten(2))
        out[:, :, top : top + side, left : left + side] += update.mT.reshape(window.shape)
    return out


@pytest.mark.parametrize("size", [(10, 20), (13, 27), (3, 2)])
def test_assa_and_its_gradient_equal_the_plain_form(size):
    assa, x = shake(ASSA(64)).double(), torch.randn(2, 64, *size, dtype=torch.float64, requires_grad=True)
    ours, plain = assa(x), assa_window_by_window(assa, x)
    assert_close(ours, plain)
    grad, inputs = torch.randn_like(ours), [x, *assa.parameters()]
    assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(plain, inputs, grad))


def test_assa_starts_with_equal_shares():
    assert ASSA(32).blend().tolist() == [0.5, 0.5]


def test_a_pixel_changes_its_own_window_and_no_other():
    assa, x = ASSA(32), torch.randn(1, 32, 20, 30)
    other = x.clone()
    other[0, 5, 12, 3] += 5
    expected = torch.zeros(20, 30, dtype=torch.bool)
    expected[10:, :10] = True
    assert torch.equal((assa(x) != assa(other)).any(1)[0], expected)


def test_assa_squares_large_scores_without_overflowing_float16():
    assa, x = ASSA(32), torch.randn(1, 32, 10, 10)
    with torch.no_grad():
        assa.qkv.weight[:64] *= 25
        assa.qkv.weight[64:] /= 1000
        assa.qkv.bias.zero_()
        with torch.autocast("cpu", torch.float16):
            mixed = assa(x)
        assert_close(mixed, assa(x), atol=0.01 * assa(x).abs().max(), rtol=0)


def test_irassa_with_its_last_norm_zeroed_is_the_identity():
    block, x = IRASSA(16), torch.randn(2, 16, 7, 9)
    nn.init.zeros_(block.project.bn.weight)
    assert torch.equal(block(x), x)


def test_asff_parameter_counts():
    fusion = ASFF4([128, 256, 512, 1024], widen_factor=0.25)
    assert [count(level) for level in fusion.levels] == [25_028, 72_388, 283_844, 1_517_764]


def test_asff_needs_four_levels():
    with pytest.raises(InputError, match="four levels"):
        ASFF4([64, 128, 256])


@pytest.mark.parametrize("training", [True, False])
def test_asff_equals_the_form_that_upsamples_first(training):
    fusion, levels = shake(ASFF4([8, 16, 24, 32])).double().train(training), pyramid([8, 16, 24, 32])
    for block, own, out in zip(fusion.levels, levels, fusion(levels), strict=True):
        resampled = [layer(x) for layer, x in zip(block.resample, levels, strict=True)]
        maps = [F.interpolate(x, own.shape[2:]) for x in resampled]
        summaries = [layer(x) for layer, x in zip(block.summarise, maps, strict=True)]
        weights = block.logits(torch.cat(summaries, 1)).softmax(1)
        assert_close(out, block.output((torch.stack(maps, 1) * weights[:, :, None]).sum(1)))
        assert block.weights(resampled).min() >= 0
        assert_close(block.weights(resampled).sum(1), torch.ones_like(own[:, 0]))


def test_asff_without_logits_takes_the_mean():
    block, levels = ASFF4([8, 16, 24, 32]).double().levels[1], pyramid([8, 16, 24, 32])
    nn.init.zeros_(block.logits.weight), nn.init.zeros_(block.logits.bias)
    maps = [F.interpolate(layer(x), (8, 16)) for layer, x in zip(block.resample, levels, strict=True)]
    assert_close(block(levels), block.output(sum(maps) / 4))


@given(
    size=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    stride=st.sampled_from([1, 2]),
    reach=st.sampled_from([0.3, 3, 30]),
    chunk=st.sampled_from([7, 4096]),
)
def test_deformable_convolution_and_its_gradients_equal_torchvisions(size, stride, reach, chunk):
    out_size = [-(-side // stride) for side in size]
    x, weight = torch.randn(2, 3, *size), torch.randn(5, 3, 3, 3)
    offset, mask = torch.randn(2, 18, *out_size) * reach, torch.rand(2, 9, *out_size)
    inputs = x, offset, mask, weight = [t.double().requires_grad_() for t in (x, offset, mask, weight)]
    theirs = deform_conv2d(x, offset, weight, None, stride, 1, mask=mask)
    grad = torch.randn_like(theirs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deform, "CHUNK", chunk)
        ours = deform.deform_conv3x3(*inputs, stride)
        assert_close(ours, theirs)
        assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(theirs, inputs, grad))


@pytest.mark.parametrize(
    ("offset", "mask"),
    [((1, 18, 4, 4), (1, 9, 4, 4)), ((2, 18, 2, 2), (2, 9, 4, 4)), ((2, 18, 4, 4), (2, 3, 4, 4))],
)
def test_offsets_or_masks_of_the_wrong_shape_are_refused(offset, mask):
    with pytest.raises(RuntimeError, match=r"offset|mask"):
        deform.deform_conv3x3(
            torch.ones(2, 3, 4, 4), torch.ones(offset), torch.ones(mask), torch.ones(5, 3, 3, 3)
        )


def test_zero_offsets_get_torchvisions_gradient_though_they_lie_on_a_kink():
    x, weight, mask = torch.randn(1, 2, 4, 5), torch.randn(3, 2, 3, 3), torch.rand(1, 9, 4, 5)
    offset = torch.zeros(1, 18, 4, 5, requires_grad=True)
    ours = torch.autograd.grad(deform.deform_conv3x3(x, offset, mask, weight).sum(), offset)
    assert_close(
        ours, torch.autograd.grad(deform_conv2d(x, offset, weight, padding=1, mask=mask).sum(), offset)
    )


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 1e30, -1e30])
def test_a_wild_offset_samples_nothing(value):
    x, offset = torch.randn(1, 2, 4, 5, requires_grad=True), torch.zeros(1, 18, 4, 5)
    offset[:, ::2, :2] = offset[:, 1::2, 2:] = value
    out = deform.deform_conv3x3(x, offset, torch.ones(1, 9, 4, 5), torch.randn(3, 2, 3, 3))
    assert not out.any() and not torch.autograd.grad(out.sum(), x)[0].any()


def test_the_deformable_convolutions_gradients_hold_in_bf16():
    inputs = [torch.randn(2, c, 12, 12).bfloat16().requires_grad_() for c in (16, 18, 9)]
    inputs.append(torch.randn(4, 16, 3, 3, requires_grad=True))
    x, offset, mask, weight = (part.float() for part in inputs)
    theirs = deform_conv2d(x, offset, weight, padding=1, mask=mask)
    with torch.autocast("cpu", torch.bfloat16):
        ours = deform.deform_conv3x3(*inputs)
    above = torch.randn_like(ours)
    grads = torch.autograd.grad(ours, inputs, above), torch.autograd.grad(theirs, inputs, above.float())
    for found, expected in zip(*grads, strict=True):
        assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sampling_in_16_bits_keeps_the_fraction_of_a_large_coordinate(dtype):
    x, weight, mask = torch.randn(1, 16, 2, 600), torch.randn(4, 16, 3, 3), torch.ones(1, 9, 2, 600)
    offset = torch.full((1, 18, 2, 600), 0.25)
    with torch.autocast("cpu", dtype):
        ours = deform.deform_conv3x3(x, offset.to(dtype), mask, weight)
    assert_close(ours.float(), deform_conv2d(x, offset, weight, padding=1, mask=mask), atol=0.2, rtol=0.02)


def dyhead_level(block, levels, index):
    """The mix of branches, and the output, with torchvision's deformable convolution."""

    def branch(layer, x, guide):
        offset, mask = guide[:, :18], guide[:, 18:].sigmoid()
        return layer.norm(deform_conv2d(x, offset, layer.weight, None, layer.stride, 1, mask=mask))

    def hsig(t):
        return ((t + 3) / 6).clamp(0, 1)

    guide = block.guide(levels[index])
    branches = [branch(block.same, levels[index], guide)]
    if index:
        branches.append(branch(block.finer, levels[index - 1], guide))
    if index < 3:
        coarse = branch(block.coarser, levels[index + 1], F.avg_pool2d(guide, 2))
        branches.append(F.interpolate(coarse, scale_factor=2, mode="bilinear", align_corners=True))
    z = sum(x * hsig(block.scale(x.mean((2, 3), True)).relu()) for x in branches) / len(branches)
    a1, b1, a2, b2 = (hsig(block.task(z.mean((2, 3), True))) - 0.5).chunk(4, 1)
    return z, torch.maximum((1 + 2 * a1) * z + b1, 2 * a2 * z + b2)


def test_dyhead_block_equals_the_plain_form():
    block, levels = shake(DyHeadBlock(32), 0.3).double(), pyramid([32] * 4)
    assert_close(block(levels), [dyhead_level(block, levels, index)[1] for index in range(4)])


def test_dyhead_without_task_attention_is_a_relu():
    block, levels = DyHeadBlock(32).double(), pyramid([32] * 4)
    nn.init.zeros_(block.task[2].weight)
    assert_close(block(levels), [dyhead_level(block, levels, index)[0].relu() for index in range(4)])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_joining_and_doubling_equal_pytorchs(layout):
    torch.manual_seed(0)
    coarse, fine = (
        torch.randn(shape).to(memory_format=layout).requires_grad_() for shape in [(2, 5, 3, 4), (2, 3, 6, 8)]
    )
    ours, theirs = (
        joined([doubled(coarse), fine]),
        torch.cat([F.interpolate(coarse, scale_factor=2.0), fine], 1),
    )
    above = torch.randn_like(theirs)
    assert_close(*([out, *torch.autograd.grad(out, (coarse, fine), above)] for out in (ours, theirs)))


def test_assa_in_bfloat16_stays_close_to_float32():
    torch.manual_seed(0)
    module, x = shake(ASSA(64)), torch.randn(2, 64, 13, 20)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = module(x)
    assert (mixed - module(x)).norm() < 0.02 * module(x).norm()


@pytest.mark.parametrize("channels", [3, 8, 16])
def test_a_strided_pointwise_convolution_trains_in_channels_last(channels):
    """PyTorch's own would crash the process."""
    torch.manual_seed(0)
    plain, x = torch.nn.Conv2d(channels, 16, 1, stride=2), torch.randn(8, channels, 159, 160)
    converted = copy.deepcopy(plain)
    use_channels_last(converted)
    found = converted(x.contiguous(memory_format=torch.channels_last)), plain(x)
    assert_close(*found)
    sum(out.square().mean() for out in found).backward()
    assert_close(converted.weight.grad, plain.weight.grad)
