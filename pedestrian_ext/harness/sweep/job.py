"""One run in a process of its own, which never outlives the process that started it.

This module imports no torch, so a job can choose its GPU and cores first.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from pedestrian_ext.cores import adopt_start_method
from pedestrian_ext.errors import InputError
from pedestrian_ext.logs import hold_warnings

LOG = "console.log"
STOPPED = 128 + signal.SIGTERM
GRACE = 10  # seconds for a run to stop by itself


class Slot(NamedTuple):
    """A run's share of the machine. None stands for all that the process is given."""

    gpu: str | None = None
    cores: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # holds the resolved config
    overrides: dict[str, Any]

    def start(self, method: str, slot: Slot) -> BaseProcess:
        context: Any = multiprocessing.get_context(method)
        process = context.Process(target=self._main, args=[slot, dict(os.environ)])
        process.start()
        return process

    def failure(self, status: int | None) -> str | None:
        """Why a process that ended with this status has not finished the run."""
        if not status:
            return None
        if status < 0:
            hint = " Linux does that when memory runs out." if status == -signal.SIGKILL else ""
            return f"It was killed by {signal.Signals(-status).name}.{hint}"
        log = self.folder / LOG
        lines = log.read_text("utf-8", "replace").strip().splitlines() if log.is_file() else []
        return lines[-1] if lines else f"It ended with status {status}."

    def _main(self, slot: Slot, environment: dict[str, str]) -> None:
        with (self.folder / LOG).open("ab") as log:
            for stream in 1, 2:
                os.dup2(log.fileno(), stream)
        for meant_for_parent in signal.SIGINT, signal.SIGUSR2:  # Ctrl-C, and Slurm's warning
            signal.signal(meant_for_parent, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _interrupt_once)
        threading.Thread(target=_die_with_parent, daemon=True).start()
        adopt_start_method()
        os.environ.update(
            environment if slot.gpu is None else environment | {"CUDA_VISIBLE_DEVICES": slot.gpu}
        )
        if slot.cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, slot.cores)
        try:
            self._train(slot)
        except (InputError, OSError) as error:
            sys.exit(" ".join(str(error).split()))
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr, flush=True)
            _leave()

    def _train(self, slot: Slot) -> None:
        hold_warnings()
        import torch

        from pedestrian_ext.engine.configs import load_config
        from pedestrian_ext.engine.machine import usable_cores
        from pedestrian_ext.engine.runner import PedestrianRunner
        from pedestrian_ext.engine.user_code import MODULES, RESOLVED_CONFIG

        sys.path.insert(0, str(self.folder / MODULES))  # The originals may be on the path too, and edited.
        torch.set_num_threads(min(torch.get_num_threads(), len(slot.cores or ()) or usable_cores()))
        runner = PedestrianRunner(load_config(self.folder / RESOLVED_CONFIG, self.overrides))
        runner.name = self.name
        runner.train()


def stop(processes: Iterable[BaseProcess]) -> None:
    processes, deadline = list(processes), time.monotonic() + GRACE
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()


def _interrupt_once(*_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _die_with_parent() -> None:
    """A run can be cut off at any moment without harm, and the next sweep needs its folder at once."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    _leave()


def _leave() -> None:
    for worker in multiprocessing.active_children():
        worker.kill()
    os._exit(STOPPED)
