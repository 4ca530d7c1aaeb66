import pytest
import torch
from runs import train, weights
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.engine import OrthogonalAdamW
from pedestrian_ext.engine.loops import TrainLoop
from pedestrian_ext.engine.muon import orthogonalised


@pytest.mark.parametrize("shape", [(3, 16, 72), (2, 40, 8)])
def test_singular_values_come_near_one_and_their_directions_stay(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.tensor([1e-6, 1, 1e3])[: shape[0], None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    middle = left.mT @ orthogonalised(matrices).float() @ right.mT
    values = middle.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.25
    assert (middle - values.diag_embed()).abs().max() < 0.08
    assert not orthogonalised(torch.zeros(shape)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_it_equals_pytorchs_muon_for_kernels_and_its_adamw_for_the_rest(layout):
    torch.manual_seed(0)
    shapes = [(16, 8, 3, 3), (16, 8, 3, 3), (32, 8, 1, 1), (1, 16, 1, 1), (16,)]
    starts = [torch.randn(shape) for shape in shapes]
    ours = [nn.Parameter(x.clone(memory_format=layout) if x.dim() == 4 else x.clone()) for x in starts]
    theirs = [nn.Parameter(x.reshape(len(x), -1).clone()) for x in starts]
    rates = {"lr": 0.01, "weight_decay": 0.1}
    optimisers = [
        OrthogonalAdamW(ours, **rates),
        torch.optim.Muon(theirs[:3], momentum=0.9, adjust_lr_fn="match_rms_adamw", **rates),
        torch.optim.AdamW(theirs[3:], betas=(0.9, 0.99), **rates),
    ]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.reshape(other.shape).clone()
        for optimiser in optimisers:
            optimiser.step()
    for start, mine, other, share in zip(starts, ours, theirs, (0.05, 0.05, 0.05, 1e-4, 1e-4), strict=True):
        expected = other.view(start.shape)
        assert (mine - expected).norm() < share * (expected - start).norm()


def test_a_resumed_crowd_yolo_is_the_one_that_was_never_stopped(scenes, tmp_path, monkeypatch):
    train(scenes, tmp_path / "whole", "crowd-yolo.py", epochs=2)
    run_epoch = TrainLoop.run_epoch

    def stopping(loop):
        if loop.epoch:
            raise KeyboardInterrupt
        return run_epoch(loop)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainLoop, "run_epoch", stopping)
        train(scenes, tmp_path / "parts", "crowd-yolo.py", epochs=2)
    train(scenes, tmp_path / "parts", "crowd-yolo.py", epochs=2, resume=True)
    assert_close(*(weights(tmp_path / name / "last.pth") for name in ("whole", "parts")), rtol=0, atol=0)
