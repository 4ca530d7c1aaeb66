"""Runs in processes of their own, which are killed, starved or run side by side."""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from runs import options, quick, record, train, weights
from torch.testing import assert_close

from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.data.loading import sharing
from pedestrian_ext.engine import commands
from pedestrian_ext.errors import InputError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and /proc")
ENV = {"PYTHONPATH": str(Path(__file__).parents[2]), "GLOO_SOCKET_IFNAME": "lo"}


def start(data, folder, *launcher, config="yolov8n.py", **settings):
    command = [sys.executable, *launcher, "-m", "pedestrian_ext", "train", str(config)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command + options(quick(data, folder, **settings)), env=os.environ | ENV, **pipes)


def await_epoch(process):
    for line in process.stdout:
        if line.startswith("Epoch"):
            return int(line.split()[1].partition("/")[0])
    raise AssertionError(process.stderr.read())


def workers_of(process):
    return [int(pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()]


@on_linux
def test_killing_at_random_and_during_a_save_loses_only_the_epoch_under_way(scenes, tmp_path):
    settings, rng = {"epochs": 12, "num_workers": 1, "resume": True}, random.Random(0)
    folder = tmp_path / "killed"
    for during_save in False, True, False:
        with start(scenes, folder, **settings) as process:
            announced = await_epoch(process)
            time.sleep(rng.uniform(0, 0.2))
            while during_save and not any(folder.glob(".unfinished*.pth")) and process.poll() is None:
                time.sleep(0.001)
            process.kill()
        assert torch.load(folder / "last.pth", weights_only=True)["meta"]["epoch"] >= announced
        assert len(record(folder)["history"]) >= announced
    train(scenes, folder, **settings)
    whole = train(scenes, tmp_path / "whole", **settings)
    for name in "last.pth", "best.pth":
        assert_close(weights(folder / name), weights(whole / name), atol=0, rtol=0)
    assert not any(folder.glob(".unfinished*"))


@on_linux
def test_sigterm_says_how_to_resume_and_leaves_no_worker(scenes, tmp_path):
    with start(scenes, tmp_path, epochs=1000, num_workers=2) as process:
        await_epoch(process)
        workers = workers_of(process)
        process.terminate()
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and "--resume" in errors and "Traceback" not in errors
    assert len(workers) == 2 and not any(Path(f"/proc/{pid}").exists() for pid in workers)


@on_linux
def test_a_dead_worker_is_an_error(scenes, tmp_path):
    with start(scenes, tmp_path, epochs=1000, num_workers=1) as process:
        await_epoch(process)
        os.kill(workers_of(process)[0], signal.SIGKILL)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 1 and "worker died" in errors and "Traceback" not in errors


@on_linux
def test_a_script_with_workers_needs_no_main_guard(scenes, tmp_path):
    settings = quick(scenes, tmp_path / "run", num_workers=1)
    script = tmp_path / "script.py"
    script.write_text(
        f"from pedestrian_ext.engine import commands\ncommands.train('yolov8n.py', {settings!r})"
    )
    subprocess.run([sys.executable, script], env=os.environ | ENV, check=True, timeout=300)
    assert len(record(tmp_path / "run")["history"]) == 1


@on_linux
def test_a_worker_that_dies_while_its_batch_is_taken_is_named(scenes, tmp_path, monkeypatch):
    others = set(multiprocessing.active_children())

    def dropped(_handle):
        [worker] = set(multiprocessing.active_children()) - others
        threading.Timer(0.05, worker.kill).start()
        raise ConnectionResetError

    monkeypatch.setattr("multiprocessing.resource_sharer.DupFd.detach", dropped)
    with pytest.raises(InputError, match="worker died"):
        train(scenes, tmp_path, num_workers=1)


def test_a_full_disk_keeps_the_last_checkpoint(scenes, tmp_path, monkeypatch):
    before = (train(scenes, tmp_path) / "last.pth").read_bytes()

    def fill(checkpoint, file):
        file.write(b"half a checkpoint")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(torch, "save", fill)
    with pytest.raises(InputError, match=r"disk is full.*--resume"):
        train(scenes, tmp_path, epochs=2, resume=True)
    assert (tmp_path / "last.pth").read_bytes() == before and not any(tmp_path.glob(".unfinished*"))


@pytest.mark.parametrize(
    ("batch_size", "advice"),
    [(16, "=8 with --resume"), (32, "=16 with --resume"), (128, "=64 in a new run"), (1, "img_size")],
)
def test_running_out_of_memory_suggests_a_batch_that_keeps_the_recipe(scenes, tmp_path, batch_size, advice):
    train(scenes, tmp_path, batch_size=batch_size)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=f"Out of memory.*{advice}"):
        patch.setattr(torch.Tensor, "backward", lambda _: torch.empty(2**60, dtype=torch.uint8))
        train(scenes, tmp_path, batch_size=batch_size, epochs=2, resume=True)
    if "--resume" in advice:
        assert (
            record(train(scenes, tmp_path, batch_size=batch_size // 2, epochs=2, resume=True))["status"]
            == "finished"
        )


def test_batches_come_through_a_pipe_when_shared_memory_is_small(scenes, tmp_path, monkeypatch):
    def is_shared(folder):
        seen = []
        hook = {"type": "EmptyCacheHook"}
        monkeypatch.setattr(
            "mmengine.hooks.EmptyCacheHook.before_train_iter",
            lambda *_, data_batch, **__: seen.append(data_batch["inputs"].is_shared()),
        )
        train(scenes, folder, num_workers=1, custom_hooks=[hook])
        return set(seen)

    monkeypatch.setattr(sharing, "SHARED_MEMORY", tmp_path)
    assert is_shared(tmp_path / "roomy") == {True}
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100_000))
    assert is_shared(tmp_path / "small") == {False}
    assert_close(weights(tmp_path / "small/last.pth"), weights(tmp_path / "roomy/last.pth"), atol=0, rtol=0)


FROZEN_NORMS = """
from mmengine.hooks import Hook
from torch import nn


class FrozenNorms(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        for module in runner.model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
"""


@pytest.fixture
def one_thread(monkeypatch):
    """Here and in child processes. Another thread count rounds differently, which reorders near ties."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@on_linux
@pytest.mark.usefixtures("one_thread")
def test_two_processes_equal_one_though_some_of_their_batches_hold_nobody(tmp_path):
    data = write_dataset(tmp_path / "data", train=6, val=5, size=(96, 64), people=3)
    content = json.loads((data / "train.json").read_text())
    content["annotations"] = [row for row in content["annotations"] if row["image_id"] <= 2]
    (data / "train.json").write_text(json.dumps(content))
    (tmp_path / "frozen_norms.py").write_text(FROZEN_NORMS)
    config = tmp_path / "frozen.py"
    config.write_text(
        "_base_ = 'pedestrian_ext::yolov8n.py'\ncustom_hooks = [dict(type='frozen_norms.FrozenNorms')]"
    )
    settings = {
        "epochs": 2,
        "img_size": 320,
        "precision": "fp32",
        "augment.mosaic": 0,
        "model.test_cfg.score_thr": 0.0,
    }
    settings |= {"optim_wrapper.nominal_batch_size": 4, "optim_wrapper.clip_grad": None}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    with start(data, tmp_path / "two", *torchrun, config=config, batch_size=1, **settings) as process:
        out, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    one, two = train(data, tmp_path / "one", config, batch_size=2, **settings), tmp_path / "two"

    # SGD's momentum is a sum of all the gradients so far.
    sums = [
        torch.load(run / "last.pth", weights_only=True)["training"]["optimizer"]["state"]
        for run in (one, two)
    ]
    assert_close(*sums, rtol=1e-3, atol=1e-5)
    assert record(two)["history"][-1]["loss"] == pytest.approx(record(one)["history"][-1]["loss"], rel=1e-4)
    assert record(one)["history"][-1]["loss_bbox"] > 0.5  # so the shared normaliser took part
    assert out.count("Epoch 2/2") == (two / "train.log").read_text().count("Epoch 2/2") == 1
    assert {path.name for path in two.iterdir()} == {path.name for path in one.iterdir()}

    commands.test(config, two / "best.pth", {"batch_size": 1, "model.test_cfg.score_thr": 0.0})
    assert json.loads((two / "test/scores.json").read_text())["metrics"] == record(two)["metrics"]
    assert (two / "test/predictions.json").read_text() == (two / "predictions.json").read_text()


def test_scalars_reach_a_visualisation_back_end(scenes, tmp_path):
    train(scenes, tmp_path, epochs=2, vis_backends="LocalVisBackend")
    lines = [json.loads(line) for line in (tmp_path / "vis_data/scalars.json").read_text().splitlines()]
    expected = [
        (entry["epoch"], entry["loss"], entry["val"]["coco/ap"]) for entry in record(tmp_path)["history"]
    ]
    assert [(line["step"], line["train/loss"], line["coco/ap"]) for line in lines] == expected
