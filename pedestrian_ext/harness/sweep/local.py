"""Trains a sweep's runs on this machine: one on each GPU, or else one at a time."""

import multiprocessing
import os
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import numpy as np
import torch

from pedestrian_ext.cores import allowed_cores
from pedestrian_ext.engine.machine import usable_cores
from pedestrian_ext.harness.sweep.folders import job_of
from pedestrian_ext.harness.sweep.job import Slot, stop
from pedestrian_ext.harness.sweep.plan import Run
from pedestrian_ext.harness.sweep.progress import Progress

POLL = 2  # seconds


def visible_gpus() -> list[str]:
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [name.strip() for name in named.split(",")][:count] if named else list(map(str, range(count)))


def share_out(gpus: Sequence[str], cores: Sequence[int], count: int) -> list[Slot]:
    """GPUs are dealt in turn, and cores in blocks. They are shared only when there are too few."""
    blocks = np.array_split(np.resize(cores, max(len(cores), count)), count)
    return [
        Slot(gpus[index % len(gpus)] if gpus else None, tuple(block.tolist()) if count > 1 else None)
        for index, block in enumerate(blocks)
    ]


def slots_for(runs: Sequence[Run], at_once: int | None) -> list[Slot]:
    gpus = visible_gpus() if any(run.cfg.device != "cpu" for run in runs) else []
    return share_out(gpus, allowed_cores()[: usable_cores()], min(at_once or len(gpus) or 1, len(runs)))


def train_here(runs: Sequence[Run], slots: Sequence[Slot], progress: Progress) -> None:
    multiprocessing.set_forkserver_preload([f"{__package__}.preload"])
    waiting, free = list(runs), list(slots)
    active: dict[BaseProcess, tuple[Run, Slot]] = {}
    try:
        while waiting or active:
            while waiting and free:
                run, slot = waiting.pop(0), free.pop(0)
                # Importing MMEngine starts CUDA, which then neither survives a fork nor sees another GPU.
                method = "spawn" if torch.cuda.is_available() else "forkserver"
                active[job_of(run).start(method, slot)] = run, slot
                progress.began(run)
            wait([process.sentinel for process in active], POLL)
            for process in [process for process in active if process.exitcode is not None]:
                run, slot = active.pop(process)
                free.append(slot)
                progress.ended(run, job_of(run).failure(process.exitcode))
            progress.refresh()
    finally:
        stop(active)
