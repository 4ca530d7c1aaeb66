"""Sharing out a machine, asking Slurm for a share, and the time left."""

import os
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.engine import machine
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep.command import run_sweep
from pedestrian_ext.harness.sweep.job import Job, Slot
from pedestrian_ext.harness.sweep.local import share_out, visible_gpus
from pedestrian_ext.harness.sweep.progress import Pace, in_words, seconds_left
from pedestrian_ext.harness.sweep.requeue import MOST_STALLS, Requeued
from pedestrian_ext.harness.sweep.rows import read_sweep
from pedestrian_ext.harness.sweep.slurm import sbatch_parameters


def test_each_gpu_gets_a_run_and_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab,99")  # CUDA stops at the first that it lacks.
    assert share_out(visible_gpus(), [2, 3, 8, 9], 2) == [Slot("5", (2, 3)), Slot("GPU-ab", (8, 9))]
    assert share_out([], [0, 1], 1) == [Slot(None, None)]


@given(st.sets(st.integers(0, 200), min_size=1), st.integers(2, 20))
def test_every_core_is_used_and_none_twice_unless_there_are_too_few(cores, count):
    used = [slot.cores for slot in share_out([], sorted(cores), count)]
    assert len(used) == count and all(used) and set().union(*used) == cores
    assert sum(map(len, used)) == max(len(cores), count)


def test_workers_follow_the_allocation_even_where_slurm_binds_no_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    assert machine.choose_workers(None, "cuda") == 3
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    assert machine.choose_workers(None, "cuda") == 1


def test_time_left_goes_by_the_same_row_or_else_by_work():
    assert seconds_left([Pace(0, 1, 5, None)], 1) is None
    running, next_seed, twice_the_work = Pace(0, 4, 3, 10), Pace(0, 4, 5, None), Pace(1, 8, 5, None)
    assert seconds_left([running, next_seed, twice_the_work], 1) == 30 + 50 + 100
    assert seconds_left([running, next_seed, twice_the_work], 8) == 100  # A run cannot be divided.
    assert [in_words(seconds) for seconds in (4, 150, 3599, 90_060)] == [
        "4 s",
        "2 min",
        "1 h 00 min",
        "25 h 01 min",
    ]


def test_slurm_options():
    assert sbatch_parameters({}, on_cpu=False)["gpus_per_node"] == 1
    for options, on_cpu in ({}, True), ({"gres": "gpu:a100:1"}, False), ({"gpus-per-node": 0}, False):
        assert sbatch_parameters(options, on_cpu)["gpus_per_node"] is None
    chosen = sbatch_parameters({"partition": ["a", "b"], "setup": "module load cuda"}, on_cpu=False)
    assert (chosen["partition"], chosen["setup"]) == ("a,b", ["module load cuda"])
    for options, message in ({"partiton": "a"}, "Did you mean 'partition'"), ({"time": "4:00"}, "of minutes"):
        with pytest.raises(InputError, match=message):
            sbatch_parameters(options, on_cpu=False)


def test_a_job_is_requeued_for_as_long_as_it_gets_anywhere(tmp_path):
    def requeued(task):
        return pickle.loads(pickle.dumps(task.checkpoint().function))

    task = Requeued(Job("a", tmp_path, {}))
    for epoch in range(3):
        (tmp_path / "last.pth").touch()
        os.utime(tmp_path / "last.pth", (epoch, epoch))
        for _ in range(MOST_STALLS):
            task = requeued(task)
    with pytest.raises(InputError, match="Raise --slurm time"):
        requeued(task)


def test_queued_jobs_are_neither_submitted_twice_nor_changed(scenes, tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands, whose queue never moves."""
    commands = {
        "sbatch": f"echo $1 >> {tmp_path}/submitted; echo Submitted batch job 41",
        "squeue": "echo 41_0 PENDING; echo 41_1 PENDING",
        "srun": "",
    }
    for name, script in commands.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "mine.py").write_text("config = 'yolov8n.py'\nseeds = [0, 1]")

    def sweep(slurm, **overrides):
        overrides |= {"data_root": str(scenes), "img_size": 64}
        run_sweep(read_sweep(tmp_path / "mine.py", overrides), tmp_path / "runs", slurm=slurm, wait=False)

    sweep({"cpus_per_task": 3})
    sweep({})
    [script] = (tmp_path / "submitted").read_text().splitlines()
    for part in "--array=0-1", "#SBATCH --requeue", "#SBATCH --cpus-per-task=3", "--signal=USR2@30":
        assert part in Path(script).read_text()
    with pytest.raises(InputError, match=r"job 41_0 .*before epochs changed.*scancel --name=pedext-"):
        sweep({}, epochs=3)
    with pytest.raises(InputError, match="Add --slurm to follow it"):
        sweep(None)
