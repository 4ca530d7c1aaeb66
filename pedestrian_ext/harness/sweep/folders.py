"""A sweep's folder: what each run's folder holds already, and how it is made ready to train in."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from pedestrian_ext.engine import run_folder
from pedestrian_ext.engine.configs import write_resolved
from pedestrian_ext.engine.record import AMENDABLE
from pedestrian_ext.engine.run_folder import BEST, LAST, PREDICTIONS, RECORD, holds_results, write_json
from pedestrian_ext.engine.settings import CIRCUMSTANCES
from pedestrian_ext.engine.user_code import MODULES, RESOLVED_CONFIG
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.leaderboard.records import FORMAT_VERSION, VARIANT
from pedestrian_ext.harness.sweep.identity import differences, digest
from pedestrian_ext.harness.sweep.job import Job
from pedestrian_ext.harness.sweep.plan import Run

SUPERSEDED, SWEEP_LOCK = ".superseded", ".sweep.lock"
PATIENCE = 10  # seconds. The workers of a killed run hold its lock for up to five.
State = Literal["new", "interrupted", "finished", "changed", "damaged"]
USABLE = ("interrupted", "finished")


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is absent or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    return value if isinstance(value, dict) else {}


@contextmanager
def held(work_dir: Path) -> Iterator[None]:
    work_dir.mkdir(parents=True, exist_ok=True)
    with _locked(work_dir / SWEEP_LOCK, "another sweep", 0):
        yield


def changes(run: Run, folder: Path) -> list[str]:
    """How a run differs from the one in a folder, as that was planned and as it was really trained."""
    stored = read_json(folder / VARIANT).get("experiment")
    if not isinstance(stored, dict):
        return [VARIANT]
    record = read_json(folder / RECORD)
    trained = {key: record.get("settings", {}).get(key) for key in AMENDABLE} | {
        "labels": record.get("dataset")
    }
    stored |= {key: digest(value) for key, value in trained.items() if value is not None}
    return differences(stored, run.identity)


def state_of(run: Run, folder: Path | None = None) -> State:
    """Of the run's own folder, or of another as that run."""
    folder = folder or run.folder
    # Checkpoints and predictions may have been deleted for space, which leaves the record worth keeping.
    if not holds_results(folder) and not read_json(folder / RECORD).get("history"):
        return "new"
    if changes(run, folder):
        return "changed"
    scored = read_json(folder / RECORD).get("status") == "finished"
    if scored and (folder / BEST).is_file() and (folder / PREDICTIONS).is_file():
        return "finished"
    return (
        "interrupted"
        if (folder / LAST).is_file() and (not scored or (folder / BEST).is_file())
        else "damaged"
    )


def refuse_foreign(run: Run, sweep: str) -> None:
    """Two sweeps may share a run, but one must not push aside the other's."""
    owner = read_json(run.folder / VARIANT).get("sweep", sweep)
    if owner != sweep and state_of(run) == "changed":
        raise InputError(
            f"{run.folder} holds a run of the sweep {owner} that differs in "
            f"{', '.join(changes(run, run.folder))}. Choose another --work-dir."
        )


def prepare(run: Run, sweep: str, work_dir: Path) -> list[str]:
    """Leaves the folder holding this run, finished or ready to train. Returns what was moved, in words."""
    notes = []
    first = work_dir / SUPERSEDED / run.folder.relative_to(work_dir)
    with _run_locked(run.folder):
        state = state_of(run)
        earlier = sorted([first, *first.parent.glob(f"{first.name}-*")]) if state not in USABLE else []
        same = [folder for folder in earlier if state_of(run, folder) in USABLE]
        if same or state in ("changed", "damaged"):
            aside = next(folder for folder in run_folder.numbered(first) if not folder.exists())
            if state != "new":
                why = (
                    f"{', '.join(changes(run, run.folder))} changed"
                    if state == "changed"
                    else "files are gone"
                )
                notes.append(f"{run.label}: {why}. The earlier run is now in {aside}.")
            aside.parent.mkdir(parents=True, exist_ok=True)
            run.folder.rename(aside)
        if same:
            same[-1].rename(run.folder)
            notes.append(f"{run.label} is as it once was, so that run is back from {same[-1]}.")
    with _run_locked(run.folder):
        if not holds_results(run.folder):
            (run.folder / RECORD).unlink(missing_ok=True)
            shutil.rmtree(run.folder / MODULES, ignore_errors=True)
        if not holds_results(run.folder) or not (run.folder / RESOLVED_CONFIG).is_file():
            # The run trains from this copy, so editing a config or a module meanwhile cannot reach it.
            write_resolved(run.cfg, run.folder, run.modules)
        labels = {"sweep": sweep, "variant": run.name, "baseline": run.baseline, "dataset": run.dataset}
        write_json(
            run.folder / VARIANT,
            {"format_version": FORMAT_VERSION, **labels, "order": run.order, "experiment": run.identity},
        )
    return notes


def job_of(run: Run) -> Job:
    """A resumed run keeps its own config, but the data may have moved, or the workers been changed."""
    cfg = run.cfg.to_dict()
    moved = {key: cfg[key] for key in CIRCUMSTANCES if key in cfg and key != "custom_imports"}
    return Job(run.name, run.folder, moved | {"work_dir": str(run.folder), "resume": True})


@contextmanager
def _run_locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder / run_folder.LOCK, "another process", PATIENCE):
        yield


@contextmanager
def _locked(file: Path, holder: str, seconds: float) -> Iterator[None]:
    try:
        lock = FileLock(file, timeout=seconds).acquire()
    except Timeout:
        raise InputError(
            f"{file.parent} is in use by {holder}. Wait for it, or choose another --work-dir."
        ) from None
    with lock:
        yield
