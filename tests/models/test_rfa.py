import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from networks import shake
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.models import RFAConv
from pedestrian_ext.models.layers import rfa_fused


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rfa_tiled(rfa, x):
    """The published form: grouped convolutions, a map three times the size, and a kernel of stride 3."""
    a = x.shape[1]
    order = torch.arange(9 * a).view(9, a).T.flatten()
    logits = F.conv2d(F.avg_pool2d(x, 3, rfa.stride, 1), rfa.logits.weight[order], groups=a)
    features = F.conv2d(x, rfa.features.weight[order], None, rfa.stride, 1, groups=a)
    features = F.batch_norm(
        features, None, None, rfa.norm.weight[order], rfa.norm.bias[order], True, eps=0.001
    )
    weighted = logits.unflatten(1, (a, 9)).softmax(2).flatten(1, 2) * features.relu()
    kernel = rfa.project.conv.weight[:, order].view(-1, a, 3, 3)
    return F.silu(rfa.project.bn(F.conv2d(F.pixel_shuffle(weighted, 3), kernel, stride=3)))


@pytest.mark.parametrize(("channels", "stride"), [(4, 1), (4, 2), (40, 1), (40, 2)])
def test_rfaconv_and_its_gradient_equal_the_tiled_form(channels, stride):
    rfa = shake(RFAConv(channels, 6, stride)).double()
    x = torch.randn(2, channels, 7, 9, dtype=torch.float64, requires_grad=True)
    ours, tiled = rfa(x), rfa_tiled(rfa, x)
    assert_close(ours, tiled)
    grad, inputs = torch.randn_like(ours), [x, *rfa.parameters()]
    assert_close(torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(tiled, inputs, grad))


def test_rfa_weights_sum_to_one_and_are_equal_without_logits():
    rfa, x = RFAConv(4), torch.randn(2, 4, 5, 6)
    assert_close(rfa.attention(x).sum(3), torch.ones(2, 5, 6, 4))
    nn.init.zeros_(rfa.logits.weight)
    assert_close(rfa.attention(x), torch.full((2, 5, 6, 9, 4), 1 / 9))


def results(layer, x, bf16=False):
    x = x.clone().requires_grad_()
    with torch.autocast("cpu", enabled=bf16):
        y = layer(x)
    above = torch.arange(y.numel()).view(y.shape).sin().bfloat16().to(y.dtype)
    return [y, *torch.autograd.grad(y, [x, *layer.parameters()], above), *layer.buffers()]


def assert_equals_the_plain_form(layer, x, share, bf16=False):
    """In float64, a layer takes the plain form."""
    plain = copy.deepcopy(layer).double()
    with mock.patch("pedestrian_ext.models.layers.rfa.fused", wraps=rfa_fused.fused) as fused:
        found, expected = results(layer, x, bf16), results(plain, x.double())
    assert [call.args[0] for call in fused.call_args_list] == [layer]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours.double() - theirs).norm() <= share * theirs.double().norm()


@given(
    shape=st.tuples(
        st.integers(1, 4), st.sampled_from([1, 3, 16]), st.integers(1, 12), st.sampled_from([1, 9, 40, 300])
    ),
    stride=st.integers(1, 3),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
    seed=st.integers(0, 99),
)
def test_the_fused_form_equals_the_plain_one(shape, stride, layout, seed):
    assume(shape[0] * shape[2] * shape[3] >= 16 * stride**2)  # With fewer values, most gradients are near 0.
    torch.manual_seed(seed)
    layer = shake(RFAConv(shape[1], 5, stride)).to(memory_format=layout)
    assert_equals_the_plain_form(layer, (2 * torch.randn(shape) + 1).to(memory_format=layout), 1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_fused_form_follows_autocast(dtype):
    layer, x = shake(RFAConv(8, stride=2)), torch.randn(4, 8, 20, 20).to(dtype)
    assert results(copy.deepcopy(layer), x, bf16=True)[0].dtype == torch.bfloat16
    assert_equals_the_plain_form(layer, x, 0.02, bf16=True)


def test_large_logits_do_not_overflow():
    layer = RFAConv(4)
    layer.logits.weight.data *= 300
    assert_equals_the_plain_form(layer, torch.randn(2, 4, 9, 9), 1e-3)


def test_a_large_mean_costs_no_variance():
    layer, x = RFAConv(2), 3000 + torch.randn(4, 2, 50, 50)
    layer.features.weight.data = F.pad(torch.ones(18, 1, 1, 1), (1, 1, 1, 1))  # each feature is the pixel
    layer.norm.momentum = 1
    layer(x)
    assert_close(layer.norm.running_var, x.double().var((0, 2, 3)).float().repeat(9), rtol=1e-4, atol=0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_stays_visible(value):
    x = torch.randn(2, 4, 6, 6)
    x[1, 2, 3, 3] = value
    assert not RFAConv(4)(x)[1, :, 3, 3].isfinite().any()


def test_a_subclass_keeps_its_own_attention():
    class Blind(RFAConv):
        def attention(self, x):
            return 0 * super().attention(x)

    assert not Blind(4)(torch.randn(2, 4, 5, 5)).any()


@pytest.mark.parametrize("training", [True, False])
def test_the_wrong_width_is_refused(training):
    with pytest.raises(RuntimeError, match="must match the size"):
        RFAConv(4).train(training)(torch.randn(2, 64, 5, 5))


def test_a_hook_or_float16_takes_the_plain_form():
    layer, x, seen = RFAConv(4), torch.randn(2, 4, 5, 5), []
    with layer.project.register_forward_hook(lambda *arguments: seen.append(arguments[-1])):
        assert layer(x) is seen[0]
    with torch.autocast("cpu", torch.float16):
        assert_close(layer(x), seen[0].half(), atol=0.02, rtol=0.02)
