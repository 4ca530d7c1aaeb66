"""The Triton kernels against PyTorch, torchvision and OpenCV. Without a GPU, Triton interprets them."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import shake
from torch import nn
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from pedestrian_ext.data.loading.augment import Augmentation, recolour
from pedestrian_ext.models.layers import gpu_kernels, norm
from pedestrian_ext.models.layers.conv import batch_norm
from pedestrian_ext.models.layers.deform import deform_conv3x3

pytest.importorskip("triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.bfloat16 if DEVICE == "cuda" else torch.float16  # The interpreter cannot round to bfloat16.
ACTIVATIONS = [nn.SiLU(), nn.ReLU(), nn.LeakyReLU(0.1), nn.Identity()]


@pytest.fixture(autouse=True, scope="module")
def kernels_serve():
    if DEVICE == "cuda" and not gpu_kernels.serve(torch.ones(1, device=DEVICE)):
        pytest.skip("Triton does not run on this GPU")
    with pytest.MonkeyPatch.context() as patch:
        if DEVICE == "cpu":
            patch.setattr(gpu_kernels, "serve", lambda _: True)
            patch.setattr(norm, "can_fuse", lambda *_: False)
        yield


def on_device(x, dtype=None):
    return x.detach().to(DEVICE, dtype, memory_format=torch.channels_last).requires_grad_()


def assert_near(found, expected, dtype):
    for ours, theirs in zip(found, expected, strict=True):
        error = (ours.cpu().double() - theirs).norm()
        assert error <= (1e-4 if dtype == torch.float32 else 1e-2) * theirs.double().norm() + 1e-5


def check_norm(shape, activation, dtype, sliced):
    x, layer = (3 * torch.randn(shape) + 2).to(dtype), shake(batch_norm(shape[1]))
    above = torch.randn(shape[0], shape[1] + 16 * sliced, *shape[2:]).to(dtype)

    def results(function, x, layer, above):
        y = function(layer, x)
        return [y, *torch.autograd.grad(y, [x, *layer.parameters()], above[:, -shape[1] :]), *layer.buffers()]

    twin = copy.deepcopy(layer).double()
    expected = results(lambda n, x: activation(n(x)), x.double().requires_grad_(), twin, above.double())
    above = on_device(above) if sliced else above.to(DEVICE)
    found = results(lambda n, x: norm.normalised(x, n, activation), on_device(x), layer.to(DEVICE), above)
    assert "FusedOnGpu" in found[0].grad_fn.name() and found[0].dtype == dtype
    assert_near(found, expected, dtype)


@settings(max_examples=20)
@given(
    st.tuples(st.integers(3, 4), st.sampled_from([8, 24, 128]), st.integers(1, 12), st.integers(1, 12)),
    st.sampled_from(ACTIVATIONS),
    st.sampled_from([torch.float32, HALF]),
    st.booleans(),
)
def test_the_norm_equals_pytorchs_in_float64(shape, activation, dtype, sliced):
    torch.manual_seed(0)
    check_norm(shape, activation, dtype, sliced)


def test_a_program_of_the_norm_takes_several_tiles(monkeypatch):
    torch.manual_seed(0)
    if DEVICE == "cpu":
        module = gpu_kernels.load("norm")
        monkeypatch.setattr(module, "PROGRAMS", module.constexpr(4))
    check_norm((3, 24, 201, 203) if DEVICE == "cuda" else (3, 24, 21, 23), nn.SiLU(), torch.float32, True)


def test_a_large_mean_costs_no_variance():
    x = on_device(torch.randn(4, 8, 50, 50) + 1000)
    y = norm.normalised(x, batch_norm(8).to(DEVICE), nn.Identity())
    assert y.std().item() == pytest.approx(1, abs=2e-3)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_value_that_is_not_finite_stays_visible(activation):
    x = torch.randn(2, 8, 9, 9)
    x[0, 1, 0, 0], x[0, 2, 0, 0] = torch.nan, torch.inf
    y = norm.normalised(on_device(x), batch_norm(8).to(DEVICE), activation)
    assert y.isfinite().all((0, 2, 3)).tolist() == [True, False, False, *[True] * 5]


@settings(max_examples=20)
@given(
    size=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    stride=st.integers(1, 2),
    reach=st.sampled_from([0, 0.5, 3, 100]),
    kind=st.sampled_from([(3, torch.float32), (64, torch.float32), (64, HALF)]),
)
def test_the_deformable_convolution_and_its_gradients_equal_torchvisions(size, stride, reach, kind):
    torch.manual_seed(0)
    (channels, dtype), out_size = kind, [-(-side // stride) for side in size]
    offset, mask = torch.randn(2, 18, *out_size) * reach, torch.rand(2, 9, *out_size)
    given = torch.randn(2, channels, *size), offset, mask, torch.randn(5, channels, 3, 3)
    given = [part.to(dtype).float() for part in given]
    inputs = x, offset, mask, weight = [part.double().requires_grad_() for part in given]
    theirs = deform_conv2d(x, offset, weight, None, stride, 1, mask=mask)
    above = torch.randn_like(theirs).to(dtype).double()
    expected = theirs, *torch.autograd.grad(theirs, inputs, above)
    inputs = [on_device(part) for part in given]
    with torch.autocast(DEVICE, HALF, dtype == HALF):
        ours = deform_conv3x3(*inputs, stride)
    assert "OnGpu" in ours.grad_fn.next_functions[0][0].name()
    assert_near([ours, *torch.autograd.grad(ours, inputs, above.to(ours))], expected, dtype)


@pytest.mark.parametrize("shift", [torch.nan, torch.inf, -torch.inf, 1e20])
def test_an_offset_that_points_nowhere_reads_and_writes_nothing(shift):
    x, weight = on_device(torch.ones(1, 3, 4, 4)), on_device(torch.ones(2, 3, 3, 3))
    out = deform_conv3x3(x, x.new_full((1, 18, 4, 4), shift), x.new_ones(1, 9, 4, 4), weight)
    assert_close([out, *torch.autograd.grad(out.sum(), x)], [torch.zeros_like(out), torch.zeros_like(x)])


@settings(max_examples=5)
@given(
    st.integers(0, 999), st.sampled_from([Augmentation(), Augmentation(hue=1, saturation=1, brightness=1)])
)
def test_colours_change_as_with_opencv(seed, augmentation):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=(2, 40, 70, 3), dtype=np.uint8)
    pixels[:, :10] = rng.choice(np.uint8([0, 1, 114, 255]), (2, 10, 70, 3))  # greys and ties
    curves = np.stack([augmentation.colour_curves(rng) for _ in pixels])
    images = torch.tensor(pixels, device=DEVICE)
    gpu_kernels.load("colour").recolour(images.permute(0, 3, 1, 2), torch.tensor(curves, device=DEVICE))
    for pair in zip(pixels, curves, strict=True):
        recolour(*pair)
    assert np.abs(images.cpu().numpy().astype(int) - pixels).max() <= 1
