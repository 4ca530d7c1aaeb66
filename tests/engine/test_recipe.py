import math
from types import SimpleNamespace

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from networks import build, random_rows
from torch import nn
from torch.testing import assert_close

from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.ema import WeightAverage
from pedestrian_ext.engine.schedule import WarmupLinearSchedule


def recipe(model, batch_size, precision="fp32"):
    build("yolov8n.py")  # sets the registry's scope
    wrapper = build_optim_wrapper(model, load_config("yolov8n.py").optim_wrapper)
    wrapper.configure(batch_size, precision)
    return wrapper


@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py"])
def test_every_parameter_is_in_one_group_and_gets_a_gradient(config):
    model = build(config)
    wrapper = recipe(model, 64)
    assert sorted(map(id, wrapper.parameters)) == sorted(map(id, model.parameters()))
    # Boxes of every size, so that each level has positives.
    rows = torch.cat([random_rows([4, 4], 320, largest=size) for size in (0.1, 0.4, 1.5, 4)])
    rows[-1, 2:] = torch.tensor([0, 0, 320, 320])
    images = torch.rand(2, 3, 320, 320)
    for step in range(2):  # DyHead's zero start passes no gradient to what lies before it at first.
        model.parse_losses(model.loss(images, {"bboxes_labels": rows}))[0].backward()
        if not step:
            wrapper.step(), wrapper.zero_grad()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_only_kernels_and_matrices_decay_and_bare_parameters_train():
    layers = {
        "conv": nn.Conv2d(2, 1, 1),
        "ln": nn.LayerNorm(2),
        "gn": nn.GroupNorm(1, 2),
        "table": nn.Embedding(3, 2),
    }
    model = nn.ModuleDict(layers | {"attention": nn.MultiheadAttention(2, 1)})
    model.gamma = nn.Parameter(torch.ones(1, 2, 1, 1))
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups = recipe(model, 16).optimizer.param_groups
    assert [group["weight_decay"] for group in groups] == [0.0005, 0, 0]
    assert [{names[p] for p in group["params"]} for group in groups] == [
        {"conv.weight", "attention.in_proj_weight", "attention.out_proj.weight"},
        {"gamma", "ln.weight", "gn.weight", "table.weight"},
        {"conv.bias", "ln.bias", "gn.bias", "attention.in_proj_bias", "attention.out_proj.bias"},
    ]


@pytest.mark.parametrize("size", [0.01, 100])  # below and above the clipping norm
def test_four_batches_of_16_make_the_step_of_one_batch_of_64(size):
    inputs, results = torch.randn(128, 3) * size, []
    for batch_size in 16, 64:
        model = nn.Linear(3, 2, bias=False)
        nn.init.ones_(model.weight)
        wrapper = recipe(model, batch_size)
        for batch in inputs.split(batch_size):
            wrapper.update_params(model(batch).square().sum())
        results.append(model.weight)
    plain = nn.Parameter(torch.ones(2, 3))
    sgd = torch.optim.SGD([plain], lr=0.01, momentum=0.937, weight_decay=0.0005, nesterov=True)
    for batch in inputs.split(64):
        (batch @ plain.T).square().sum().backward()
        nn.utils.clip_grad_norm_([plain], 10)
        sgd.step(), sgd.zero_grad()
    assert_close(results, [plain, plain], atol=1e-6, rtol=0)


def test_the_end_of_an_epoch_applies_what_is_pending():
    model = nn.Linear(3, 2)
    wrapper, before = recipe(model, 8), model.weight.clone()
    wrapper.update_params(model(torch.ones(3)).sum())
    assert torch.equal(model.weight, before)
    wrapper.ends_epoch = True
    wrapper.update_params(model(torch.ones(3)).sum())
    assert not torch.equal(model.weight, before) and model.weight.grad is None


def test_fp16_skips_a_step_whose_scaled_gradient_overflows():
    model = nn.Linear(3, 2)
    wrapper, before = recipe(model, 64, "fp16"), model.weight.clone()
    with wrapper.optim_context(model):
        out = model(torch.full((3,), 100.0))
    wrapper.update_params(out.float().sum())
    assert out.dtype == torch.float16 and torch.equal(model.weight, before)
    assert wrapper.scaler.get_scale() == 2**15


def schedule(epochs, batches):
    """For each step: the rates of kernels and biases, the momentum, and the batches summed."""
    wrapper, hook, steps = recipe(nn.Linear(2, 2), 16), WarmupLinearSchedule(), []
    for step in range(epochs * batches):
        progress = {
            "iter": step,
            "epoch": step // batches,
            "max_iters": epochs * batches,
            "max_epochs": epochs,
        }
        hook.before_train_iter(SimpleNamespace(optim_wrapper=wrapper, **progress), step % batches)
        kernels, _, biases = wrapper.optimizer.param_groups
        steps.append((kernels["lr"], biases["lr"], kernels["momentum"], wrapper.count))
    return steps


def test_the_papers_schedule():
    steps = schedule(epochs=100, batches=50)
    assert steps[0] == (0, 0.1, 0.8, 1)
    assert steps[50] == pytest.approx((0.01 / 3, 0.07, 0.8 + 0.137 / 3, 2))
    assert steps[150] == pytest.approx((0.01, 0.01, 0.937, 4))
    assert steps[-1][0] == pytest.approx(0.01 * (0.01 + 0.99 / 97))


@pytest.mark.parametrize(("epochs", "batches"), [(1, 200), (10, 20), (200, 1), (2, 1)])
def test_a_short_run_reaches_its_rate(epochs, batches):
    assert max(step[0] for step in schedule(epochs, batches)) == pytest.approx(0.01)


def test_the_average_follows_its_formula_for_weights_and_statistics():
    norm = nn.BatchNorm1d(1)
    average, expected = WeightAverage(norm, decay=0.9, ramp=2), 1.0
    for step in range(1, 5):
        norm.weight.data.fill_(step * 10), norm.running_var.fill_(step * 10)
        average.update()
        decay = 0.9 * (1 - math.exp(-step / 2))
        expected = decay * expected + (1 - decay) * step * 10
    assert [average.model.weight.item(), average.model.running_var.item()] == pytest.approx([expected] * 2)
