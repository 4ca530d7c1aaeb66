import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import shake
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.models.layers.conv import batch_norm
from pedestrian_ext.models.layers.norm import normalised

ACTIVATIONS = [nn.SiLU(), nn.ReLU(), nn.LeakyReLU(0.1), nn.Identity()]
shapes = st.tuples(
    st.integers(2, 3), st.sampled_from([1, 3, 8, 48, 64, 300]), st.integers(1, 20), st.integers(1, 20)
)


def results(function, x, norm, above):
    x = x.clone().requires_grad_()
    y = function(x, norm)
    y.backward(above.to(y.dtype))
    return y, [y, x.grad, norm.weight.grad, norm.bias.grad, *norm.buffers()]


@given(
    shapes, st.sampled_from(ACTIVATIONS), st.sampled_from([torch.float32, torch.bfloat16]), st.integers(0, 99)
)
def test_the_fused_step_equals_pytorchs_two_in_float64(shape, activation, dtype, seed):
    torch.manual_seed(seed)
    x = (3 * torch.randn(shape) + 2).to(dtype, memory_format=torch.channels_last)
    norm, above = shake(batch_norm(shape[1])), torch.randn(shape).to(dtype)
    _, expected = results(lambda x, n: activation(n(x)), x.double(), copy.deepcopy(norm).double(), above)
    y, found = results(lambda x, n: normalised(x, n, activation), x, norm, above)
    assert "Fused" in y.grad_fn.name() and y.dtype == dtype
    for ours, theirs in zip(found, expected, strict=True):
        rounding = 2**-8 if ours.dtype == torch.bfloat16 else 1e-4
        assert_close(ours.double(), theirs.double(), rtol=rounding, atol=2e-4)


def test_a_large_mean_costs_no_variance():
    x = (torch.randn(4, 8, 50, 50) + 1000).contiguous(memory_format=torch.channels_last)
    assert normalised(x, batch_norm(8), nn.Identity()).std().item() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_value_that_is_not_finite_stays_visible(activation, dtype):
    x = torch.randn(2, 8, 9, 9).to(dtype, memory_format=torch.channels_last)
    x[0, 1, 0, 0], x[0, 2, 0, 0] = torch.nan, torch.inf
    y = normalised(x, batch_norm(8), activation)
    assert y.isfinite().all((0, 2, 3)).tolist() == [True, False, False, *[True] * 5]


def test_the_threads_change_nothing_and_stay_as_set():
    x, before, found = (
        torch.randn(4, 16, 60, 60).contiguous(memory_format=torch.channels_last),
        torch.get_num_threads(),
        [],
    )
    try:
        for threads in 1, 2:
            torch.set_num_threads(threads)
            found.append(results(lambda x, n: normalised(x, n, nn.SiLU()), x, batch_norm(16), x.flip(0))[1])
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_close(*found, rtol=0, atol=0)


def test_a_hook_or_a_model_in_bfloat16_takes_pytorchs_path():
    x, norm, seen = torch.randn(2, 8, 5, 5).contiguous(memory_format=torch.channels_last), batch_norm(8), []
    with norm.register_forward_hook(lambda *arguments: seen.append(arguments[-1])):
        assert_close(normalised(x, norm, nn.ReLU()), seen[0].relu())
    assert normalised(x.bfloat16(), norm.bfloat16(), nn.ReLU()).dtype == torch.bfloat16
