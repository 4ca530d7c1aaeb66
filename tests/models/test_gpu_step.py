"""What a step needs in order to be fast on a GPU, as far as a CPU can show it."""

import contextlib
import copy

import pytest
import torch
from mmdet.models.layers import DropBlock
from networks import build, random_rows
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.engine.graphs import can_be_recorded
from pedestrian_ext.engine.optimiser import EveryParameterConstructor
from pedestrian_ext.models.heads import task_aligned
from pedestrian_ext.models.heads.grid import Grid
from pedestrian_ext.models.layers import assa, contrast, deform
from pedestrian_ext.models.recording import Recording

SIDE = 96


def batch(people=(30, 0)):
    return {"bboxes_labels": random_rows(people, SIDE), "ignored_labels": random_rows([1, 2], SIDE)}


@pytest.mark.parametrize(
    ("config", "people"), [("fa-yolo.py", (0, 0)), ("yolo-rad.py", (30, 3)), ("crowd-yolo.py", (30, 3))]
)
def test_a_step_reads_nothing_from_the_device(config, people, monkeypatch):
    """A meta tensor has no values, so any ``item``, ``nonzero`` or mask index on one raises."""
    for module in task_aligned, assa, contrast, deform:  # Autocast does not know this device.
        monkeypatch.setattr(module, "full_precision", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(deform, "working_dtype", lambda x: x.dtype)
    model, rows = build(config), batch(people)
    images = torch.rand(2, 3, SIDE, SIDE)
    grid = model.raw(images)[1]
    for name, value in vars(grid).items():  # A grid is made once, before the first step.
        if isinstance(value, torch.Tensor):
            setattr(grid, name, value.to("meta"))
    on_device = {name: value.to("meta") for name, value in rows.items()}
    losses = model.to("meta").loss(images.to("meta"), on_device | {"on_host": rows["bboxes_labels"]})
    sum(losses.values()).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())
    with pytest.raises(NotImplementedError):
        model.loss(images.to("meta"), on_device)


def test_the_padded_loss_of_a_gpu_equals_the_cpus():
    torch.manual_seed(0)
    head, rows = build("yolov8n.py").bbox_head, batch()
    grid = Grid([(SIDE // s, SIDE // s) for s in (8, 16, 32)], (8, 16, 32), torch.device("cpu"))
    outputs = [torch.randn(2, len(grid), *shape, requires_grad=True) for shape in ((1,), (4, 16))]

    def result(rows):
        losses = head.loss_of(*outputs, grid, rows)
        return losses, torch.autograd.grad(sum(losses.values()), outputs)

    assert_close(result(rows | {"on_host": rows["bboxes_labels"]}), result(rows))


class Reruns:
    """Stands in for CUDA graphs by running the function again."""

    aside = staticmethod(contextlib.nullcontext)

    def record(self, function):
        function()
        return torch.enable_grad()(function)


def test_a_recording_leaves_no_trace_and_sums_gradients_with_other_batches():
    model = build("yolov8n.py")
    twin = copy.deepcopy(model)
    model.recording = Recording(model, torch.rand(2, 3, SIDE, SIDE), Reruns())
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    replays = []
    model.recording.replay_backward = lambda replay=model.recording.replay_backward: replays.append(replay())
    for count in 2, 3, 2:
        images, rows = torch.rand(count, 3, SIDE, SIDE), batch()
        for network in model, twin:
            sum(network.loss(images, rows).values()).backward()
    assert len(replays) == 2
    assert_close(*([p.grad for p in network.parameters()] for network in (model, twin)))
    assert_close(model.state_dict(), twin.state_dict())


def test_a_replay_that_differs_is_refused():
    class Forgets(Reruns):
        def record(self, function):
            function()
            return lambda: None

    with pytest.raises(RuntimeError, match="differs"):
        Recording(build("yolov8n.py"), torch.rand(2, 3, SIDE, SIDE), Forgets())


def test_a_users_block_or_hook_is_never_recorded():
    class Mine(nn.Identity):
        pass

    model = build("fa-yolo.py")
    assert can_be_recorded(model)
    with model.neck.register_forward_hook(print):
        assert not can_be_recorded(model)
    model.fusion = Mine()
    assert not can_be_recorded(model)
    model.fusion = DropBlock(0.1, 3)  # It counts its steps in Python.
    assert not can_be_recorded(model)
    assert can_be_recorded(build("yolo-world-n.py")) and not can_be_recorded(build("yolo-rad.py"))


def test_fused_sgd_survives_an_overflow_at_its_first_step():
    def weights(overflows):
        torch.manual_seed(0)
        model = nn.Linear(64, 64)
        optimizer = {"type": "SGD", "lr": 0.1, "momentum": 0.9, "nesterov": True}
        wrapper = EveryParameterConstructor({"type": "SummingOptimWrapper", "optimizer": optimizer})(model)
        wrapper.configure(64, "fp16")
        assert wrapper.optimizer.defaults["fused"]
        for factor in [torch.inf] * overflows + [1, 1]:
            wrapper.update_params(model(torch.ones(64)).square().mean() * factor)
        return model.weight

    assert_close(weights(overflows=1), weights(overflows=0))
