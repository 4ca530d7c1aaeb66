import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS as MMDET_MODELS
from mmyolo.registry import MODELS
from networks import random_rows
from torch.testing import assert_close

from pedestrian_ext.models import CompleteIoULoss, SIoULoss


@pytest.mark.parametrize(
    ("pred", "target", "loss"),
    [
        ((0, 0, 10, 10), (0, 0, 10, 10), 0),
        ((0, 0, 10, 10), (5, 0, 15, 10), 0.766298),
        ((0, 0, 10, 10), (5, 5, 15, 15), 0.962304),
        ((0, 0, 10, 20), (3, 4, 15, 30), 0.790113),
        ((0, 0, 10, 10), (20, 30, 30, 50), 1.424308),
    ],
)
def test_worked_siou_values(pred, target, loss):
    assert SIoULoss()(torch.tensor([pred]), torch.tensor([target])).item() == pytest.approx(loss, abs=1e-6)


def test_our_siou_takes_the_name_in_mmyolo_only():
    assert MODELS.get("SIoULoss") is SIoULoss
    assert MMDET_MODELS.get("SIoULoss") is not SIoULoss


@given(
    seed=st.integers(0, 999), mode=st.sampled_from(["ciou", "siou"]), shape=st.sampled_from([(), (1,), (4,)])
)
def test_losses_and_gradients_equal_mmyolos(seed, mode, shape):
    torch.manual_seed(seed)
    pred, target = (random_rows([20], 100)[:, 2:].double() for _ in range(2))
    pred = (pred + torch.rand(20, 1) * 3).requires_grad_()  # off the kinks where two sides meet
    weight, options = torch.rand(20, *shape).double(), {"reduction": "sum", "loss_weight": 7.5}
    ours = {"ciou": CompleteIoULoss, "siou": SIoULoss}[mode](**options)(pred, target, weight)
    stock = {"type": "IoULoss", "iou_mode": mode, "bbox_format": "xyxy", "return_iou": False}
    theirs = MODELS.build(stock | options)(pred, target, weight)
    assert_close(ours, theirs, atol=1e-5, rtol=1e-6)
    assert_close(torch.autograd.grad(ours, pred), torch.autograd.grad(theirs, pred), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("loss", [CompleteIoULoss, SIoULoss])
@pytest.mark.parametrize("box", [(0, 0, 10, 10), (2, 2, 8, 8), (5, 5, 5, 5)])
def test_the_gradient_is_finite_where_centres_coincide(loss, box):
    pred = torch.tensor([box], dtype=torch.float32, requires_grad=True)
    loss()(pred, torch.tensor([[0.0, 0, 10, 10]])).backward()
    assert pred.grad.isfinite().all()
