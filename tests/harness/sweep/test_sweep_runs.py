"""Sweeps that really train, a narrow network on a few small images."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from runs import contents, record, weights

from pedestrian_ext.engine import commands
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep import folders
from pedestrian_ext.harness.sweep.command import run_sweep
from pedestrian_ext.harness.sweep.plan import plan
from pedestrian_ext.harness.sweep.rows import read_sweep

# Quick cuts short the timing of the network, which would take longer than its training.
HOOKS = """
import os, pathlib, signal, time
from mmengine.hooks import Hook
from pedestrian_ext.models import latency

class Quick(Hook):
    def before_run(self, runner):
        latency.MOST = 1

class Raise(Hook):
    def before_train(self, runner):
        raise ZeroDivisionError("my hook is wrong")

class Kill(Hook):
    def before_train(self, runner):
        os.kill(os.getpid(), signal.SIGKILL)

class Edit(Hook):
    def before_train(self, runner):
        pathlib.Path(os.environ["ORIGINAL"]).write_text("raise ImportError")

class Hang(Hook):
    def before_train_epoch(self, runner):
        if runner.epoch == 1 and "HANG" in os.environ:
            pathlib.Path(os.environ["HANG"]).touch()
            time.sleep(600)
"""


def write_sweep(folder, data, variants, **settings):
    (folder / "my_hooks.py").write_text(HOOKS)
    small = {"img_size": 64, "epochs": 1, "batch_size": 5, "model.backbone.widen_factor": 0.125}
    settings = small | {"custom_hooks": hooks()["custom_hooks"]} | settings
    text = f"config = 'yolov8n.py'\nvariants = {variants!r}\nsettings = {settings!r}\n"
    (folder / "mine.py").write_text(text + f"datasets = {{'scenes': {str(data)!r}}}")
    return folder / "mine.py"


def hooks(*names):
    return {"custom_hooks": [{"type": f"my_hooks.{name}"} for name in ("Quick", *names)]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("finished")
    sweep = write_sweep(folder, scenes, {"Plain": {}, "w/o flips": {"augment.flip": 0}})
    run_sweep(read_sweep(sweep, {"seed": 7}), folder / "runs")
    return folder


@pytest.fixture
def again(finished, tmp_path):
    """Runs a copy of the finished sweep again."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return lambda name="mine.py", **overrides: run_sweep(
        read_sweep(tmp_path / name, {"seed": 7} | overrides), tmp_path / "runs"
    )


def test_runs_are_labelled_and_are_not_trained_twice(again, tmp_path, capsys):
    run = tmp_path / "runs/scenes/wo-flips/seed7"
    labels = {"format_version": 1, "sweep": "mine", "variant": "w/o flips", "baseline": "Plain"}
    assert json.loads((run / "variant.json").read_text()).items() >= (labels | {"dataset": "scenes"}).items()
    assert (record(run)["seed"], record(run)["settings"]["augment"]["flip"]) == (7, 0)
    before = contents(tmp_path / "runs")
    again(num_workers=1)
    out = capsys.readouterr().out
    assert contents(tmp_path / "runs") == before and "2 of 2 runs are finished" in out
    assert out.splitlines()[-1].startswith(f"  pedext leaderboard {tmp_path / 'runs'} --out")
    assert "pedext latency" not in out


def test_a_changed_run_is_kept_and_comes_back_when_the_change_is_undone(again, tmp_path, capsys):
    run, file = tmp_path / "runs/scenes/wo-flips/seed7", tmp_path / "mine.py"
    first, other, text = contents(run), contents(tmp_path / "runs/scenes/plain"), file.read_text()
    file.write_text(text.replace("'augment.flip': 0", "'augment.flip': 1"))
    again()
    assert "augment changed" in capsys.readouterr().out and record(run)["settings"]["augment"]["flip"] == 1
    file.write_text(text)
    again()
    assert "Training" not in capsys.readouterr().out
    assert contents(run) == first and contents(tmp_path / "runs/scenes/plain") == other
    [kept] = (tmp_path / "runs/.superseded").rglob("best.pth")
    assert record(kept.parent)["settings"]["augment"]["flip"] == 1


def test_what_a_folder_holds_is_judged_by_its_files(again, tmp_path):
    run, _ = plan(read_sweep(tmp_path / "mine.py", {"seed": 7}), tmp_path / "runs")
    whole = {path: path.read_bytes() for path in run.folder.iterdir() if path.is_file()}
    lengthened = record(run.folder)
    lengthened["settings"]["epochs"] = 2
    for name, content, state in [
        ("last.pth", None, "finished"),
        ("predictions.json", None, "interrupted"),
        ("run.json", "{", "interrupted"),
        ("best.pth", None, "damaged"),
        ("variant.json", None, "changed"),
        ("run.json", json.dumps(lengthened), "changed"),
    ]:
        file = run.folder / name
        file.unlink() if content is None else file.write_text(content)
        assert folders.state_of(run) == state, name
        file.write_bytes(whole[file])


def test_a_record_is_kept_when_the_large_files_beside_it_were_deleted(again, tmp_path):
    run, _ = plan(read_sweep(tmp_path / "mine.py", {"seed": 7}), tmp_path / "runs")
    before = record(run.folder)
    for name in "best.pth", "last.pth", "predictions.json":
        (run.folder / name).unlink()
    [note] = folders.prepare(run, "mine", tmp_path / "runs")
    assert "files are gone" in note and folders.state_of(run) == "new"
    assert record(tmp_path / "runs/.superseded/scenes/plain/seed7") == before


def test_a_run_from_before_a_setting_existed_is_reused_at_its_default(again, tmp_path):
    run, _ = plan(read_sweep(tmp_path / "mine.py", {"seed": 7}), tmp_path / "runs")
    labels = json.loads((run.folder / "variant.json").read_text())
    for key, state in ("fine_tune", "finished"), ("img_size", "changed"):
        del labels["experiment"][key]
        (run.folder / "variant.json").write_text(json.dumps(labels))
        assert folders.state_of(run) == state


def test_another_sweep_shares_equal_runs_but_pushes_none_aside(again, tmp_path, capsys):
    (tmp_path / "heir.py").write_text("_base_ = 'mine.py'")
    before = contents(tmp_path / "runs")
    with pytest.raises(InputError, match="a run of the sweep mine that differs in epochs"):
        again("heir.py", epochs=2)
    with FileLock(tmp_path / "runs/.sweep.lock"), pytest.raises(InputError, match="in use by another sweep"):
        again()
    assert contents(tmp_path / "runs") == before
    again("heir.py")
    assert "heir: 2 of 2 runs are finished" in capsys.readouterr().out


def test_failed_runs_and_edited_modules_do_not_reach_the_others(scenes, tmp_path, monkeypatch, capsys):
    variants = {"raises": hooks("Edit", "Raise"), "dies": hooks("Kill"), "sound": {}}
    monkeypatch.setenv("ORIGINAL", str(tmp_path / "my_hooks.py"))
    monkeypatch.syspath_prepend(tmp_path)  # as when Python is started in that folder
    with pytest.raises(InputError, match="2 of 3 runs failed"):
        run_sweep(read_sweep(write_sweep(tmp_path, scenes, variants)), tmp_path / "runs", at_once=2)
    out, log = capsys.readouterr().out, tmp_path / "runs/scenes/raises/seed0/console.log"
    assert f"raises on scenes, seed 0 failed: ZeroDivisionError: my hook is wrong\nIts log: {log}" in out
    assert "dies on scenes, seed 0 failed: It was killed by SIGKILL" in out and "pedext latency" in out
    assert "Traceback" in log.read_text() and (tmp_path / "my_hooks.py").read_text() == "raise ImportError"
    sound = record(tmp_path / "runs/scenes/sound/seed0")
    assert sound["status"] == "finished" and list(sound["modules"]) == ["my_hooks.py"]
    assert sound["hardware"]["threads"] <= max(len(os.sched_getaffinity(0)) // 2, 1)


def group_is_alive(group):
    listed = subprocess.run(["ps", "-A", "-o", "pgid=,stat="], capture_output=True, text=True).stdout
    return any(pgid == str(group) and state[0] != "Z" for pgid, state in map(str.split, listed.splitlines()))


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.1)
    raise TimeoutError


@pytest.mark.parametrize(
    ("how", "status"),
    [
        (lambda pid: os.kill(pid, signal.SIGKILL), -signal.SIGKILL),
        pytest.param(lambda pid: os.kill(pid, signal.SIGTERM), 130, marks=pytest.mark.slow),
        pytest.param(lambda pid: os.killpg(pid, signal.SIGINT), 130, marks=pytest.mark.slow),
    ],
    ids=["kill", "terminate", "ctrl-c"],
)
def test_a_stopped_sweep_leaves_no_process_and_ends_as_an_unbroken_run(scenes, tmp_path, capsys, how, status):
    file = write_sweep(tmp_path, scenes, {"only": hooks("Hang")}, epochs=2, num_workers=1)
    with subprocess.Popen(
        [sys.executable, "-m", "pedestrian_ext", "sweep", file, "--work-dir", tmp_path / "runs"],
        env=os.environ | {"HANG": str(tmp_path / "hanging")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as sweep:
        wait_until(lambda: (tmp_path / "hanging").exists() or sweep.poll() is not None)
        how(sweep.pid)
        wait_until(lambda: not group_is_alive(sweep.pid))
        run = tmp_path / "runs/scenes/only/seed0"
        assert "Traceback" not in sweep.stderr.read() + (run / "console.log").read_text()
        assert sweep.wait() == status
    run_sweep(read_sweep(file), tmp_path / "runs")
    assert "Resuming only on scenes, seed 0 after epoch 1." in capsys.readouterr().out
    [row] = read_sweep(file).rows
    alone = {**row.layers[0], **row.layers[1], "custom_hooks": [], "work_dir": str(tmp_path / "alone")}
    expected = weights(commands.train(row.config, alone) / "last.pth")
    assert all(torch.equal(tensor, expected[name]) for name, tensor in weights(run / "last.pth").items())
