"""Runs done and the time left, read from the runs' own records, so it works wherever they train."""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pedestrian_ext.bars import Bar
from pedestrian_ext.data.cache import stamp
from pedestrian_ext.engine.run_folder import RECORD
from pedestrian_ext.harness.sweep.folders import read_json, state_of
from pedestrian_ext.harness.sweep.plan import Run


class Pace(NamedTuple):
    row: int  # Seeds of one row take equally long.
    work: float  # per epoch, in any unit
    epochs_left: int
    epoch_seconds: float | None  # None before the first epoch


def seconds_left(paces: Sequence[Pace], at_once: int) -> float | None:
    """A run that has yet to start takes as long as its row's other seeds, or else in line with its work."""
    timed = [(pace, pace.epoch_seconds) for pace in paces if pace.epoch_seconds]
    if not timed:
        return None
    by_row = {pace.row: seconds for pace, seconds in timed}
    per_work = fmean(seconds / pace.work for pace, seconds in timed)
    left = [p.epochs_left * (p.epoch_seconds or by_row.get(p.row) or p.work * per_work) for p in paces]
    return max(sum(left) / at_once, *left)


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def tell(text: str) -> None:
    Bar.write(text)
    sys.stdout.flush()


class Progress:
    """A line when a run begins or ends, and on a terminal a bar."""

    def __init__(self, runs: Sequence[Run], to_train: Sequence[Run], at_once: int) -> None:
        self.runs, self.at_once = runs, at_once
        self.open = {run.folder for run in to_train}
        self.failures: dict[Path, str] = {}
        self._histories: dict[Path, tuple[tuple, int, float | None]] = {}
        epochs = sum(run.cfg.epochs for run in runs)
        self.bar = Bar(total=epochs, bar_format="{desc} |{bar}|")
        self.refresh()

    def began(self, run: Run) -> None:
        done = self._history(run)[0]
        tell(f"Resuming {run.label} after epoch {done}." if done else f"Training {run.label}.")

    def ended(self, run: Run, failure: str | None) -> None:
        self.open.remove(run.folder)
        if failure is None and state_of(run) != "finished":
            failure = "It ended before the run was finished."
        if failure:
            self.failures[run.folder] = failure
        tell(f"{'FAILED' if failure else 'Finished'} {run.label}. {self.status()}.")

    def refresh(self) -> None:
        self.bar.n = self.bar.total - sum(pace.epochs_left for pace in self._paces())
        self.bar.set_description_str(self.status())

    def status(self) -> str:
        parts = [f"{len(self.runs) - len(self.open) - len(self.failures)} of {len(self.runs)} runs done"]
        if self.failures:
            parts.append(f"{len(self.failures)} failed")
        if self.open and (seconds := seconds_left(self._paces(), self.at_once)) is not None:
            parts.append(f"about {in_words(seconds)} left")
        return ", ".join(parts)

    def _paces(self) -> list[Pace]:
        paces = []
        for run in self.runs:
            done, seconds = self._history(run)
            left = run.cfg.epochs - done if run.folder in self.open else 0
            paces.append(Pace(run.order, (run.images or 1) * max(run.gflops, 1e-6), left, seconds))
        return paces

    def _history(self, run: Run) -> tuple[int, float | None]:
        """Epochs done, and the seconds that the latest ones took."""
        file = run.folder / RECORD
        if (now := stamp(file)) != self._histories.get(file, [None])[0]:
            history = read_json(file).get("history", [])
            seconds = [entry["train_seconds"] + entry.get("val_seconds", 0) for entry in history[-10:]]
            self._histories[file] = now, len(history), fmean(seconds) if seconds else None
        return self._histories[file][1:]
