import copy
import json
import subprocess
import sys

import pytest
import torch
from detectors import assert_same, scene, write_lively
from networks import build, random_rows
from runs import options, quick, record, train
from torch.testing import assert_close

from pedestrian_ext import Detector
from pedestrian_ext.cli import main
from pedestrian_ext.engine import commands
from pedestrian_ext.engine.graphs import recorded
from pedestrian_ext.models.layout import use_channels_last
from pedestrian_ext.shipped import model_configs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="`make gpu` runs these")


@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py", "crowd-yolo.py"])
def test_the_loss_and_the_gradient_equal_the_cpus(config):
    model, images = build(config), torch.rand(2, 3, 160, 160).contiguous(memory_format=torch.channels_last)
    use_channels_last(model)
    batch = {"bboxes_labels": random_rows([40, 0], 160), "ignored_labels": random_rows([2, 1], 160)}

    def result(device):
        losses = model.to(device).loss(images.to(device), {name: x.to(device) for name, x in batch.items()})
        gradients = torch.autograd.grad(model.parse_losses(losses)[0], list(model.backbone.parameters()))
        return losses, torch.cat([x.flatten() for x in gradients]).cpu()

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        (expected, right), (losses, gradient) = result("cpu"), result("cuda")
    assert_close(losses, expected, rtol=1e-2, atol=1e-3, check_device=False)
    assert (gradient - right).norm() < 0.02 * right.norm()


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("config", ["fa-yolo.py", "yolo-rad.py", "crowd-yolo.py"])
def test_a_run_trains_resumes_and_scores_alike_on_the_cpu(scenes, tmp_path, config, precision):
    for epochs in 1, 2:
        train(scenes, tmp_path, config, epochs=epochs, resume=True, precision=precision, device="cuda")
    commands.test(config, tmp_path / "best.pth", {"device": "cpu"})
    assert len(record(tmp_path)["history"]) == 2
    assert record(tmp_path)["gflops"] == commands.info(config, {"img_size": 64})["gflops"]
    found = [
        json.loads((folder / "predictions.json").read_text()) for folder in (tmp_path, tmp_path / "test")
    ]
    on_gpu, on_cpu = (max(row["score"] for row in rows) for rows in found)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-3)


@pytest.mark.parametrize("config", ["yolov8n.py", "fa-yolo.py", "yolo-world-n.py"])
def test_a_replayed_step_equals_the_plain_one_and_never_waits(config):
    model = build(config).cuda()
    use_channels_last(model)
    twin = copy.deepcopy(model)
    with recorded(model, (2, 3, 160, 160), torch.float32, wanted=True):
        assert model.recording is not None
        for waiting in "default", "error":  # The first step makes the grid.
            images = torch.randint(256, (2, 3, 160, 160)).byte().pin_memory()
            rows = {"bboxes_labels": random_rows([40, 0], 160), "ignored_labels": random_rows([2, 1], 160)}
            batch = {"inputs": images, "data_samples": {name: x.pin_memory() for name, x in rows.items()}}
            torch.cuda.set_sync_debug_mode(waiting)
            try:
                for network in model, twin:
                    losses = network(**network.data_preprocessor(batch, True), mode="loss")
                    network.parse_losses(losses)[0].backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    replayed, plain = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, twin))
    assert (replayed - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize("config", [name for name in model_configs() if "_" not in name])
def test_every_model_trains_and_scores(scenes, tmp_path, config):
    train(scenes, tmp_path, config, img_size=128, device="cuda", num_workers=0)
    assert record(tmp_path)["status"] == "finished"


@pytest.mark.parametrize("config", ["yolo11n.py", "yolo-rad.py", "crowd-yolo.py"])
def test_a_detector_finds_what_it_finds_on_the_cpu(tmp_path, config):
    path = write_lively(tmp_path / "best.pth", config)
    threshold = Detector(path, threshold=1e-6, device="cpu")(scene()).scores[20:22].mean()
    assert_same(*(Detector(path, threshold=threshold, device=name)(scene()) for name in ("cuda", "cpu")))


def test_a_sweep_trains_on_the_gpu_and_its_run_is_analysed_there(scenes, tmp_path):
    (tmp_path / "sweep.py").write_text('variants = {"One": "crowd-yolo.py"}')
    settings = {"data_root": scenes, "img_size": 64, "epochs": 1, "batch_size": 4}
    assert main(["sweep", str(tmp_path / "sweep.py"), "--work-dir", str(tmp_path), *options(settings)]) == 0
    [run] = tmp_path.glob("*/*/seed0")
    assert record(run)["hardware"]["gpu"] == torch.cuda.get_device_name()
    assert main(["analyze", str(run), "--out", str(tmp_path / "analysis"), "--device", "cuda"]) == 0


def test_a_launcher_trains_over_nccl(scenes, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=gpu"]
    command = ["tools/train.py", "fa-yolo.py", "--launcher", "pytorch", *options(quick(scenes, tmp_path))]
    subprocess.run([*launcher, *command], check=True)
    assert record(tmp_path)["status"] == "finished"
    assert record(tmp_path)["hardware"]["processes"] == torch.cuda.device_count()
