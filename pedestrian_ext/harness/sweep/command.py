"""A sweep from start to end: check all, take the folder, train what is missing, and report."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pedestrian_ext.engine.machine import choose_device
from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep import folders, local
from pedestrian_ext.harness.sweep.plan import Run, plan
from pedestrian_ext.harness.sweep.progress import Progress, tell
from pedestrian_ext.harness.sweep.rows import Sweep
from pedestrian_ext.harness.sweep.slurm import Queue, sbatch_parameters
from pedestrian_ext.harness.sweep.summary import format_results


def run_sweep(
    sweep: Sweep,
    work_dir: Path,
    at_once: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    wait: bool = True,
) -> None:
    """Trains here, or with ``slurm``, which holds sbatch's options, on the cluster."""
    if slurm is not None and not shutil.which("sbatch"):
        raise InputError("This machine has no sbatch. Start the sweep on a login node, or leave out --slurm.")
    runs = plan(sweep, work_dir)
    if slurm is not None:
        slurm = sbatch_parameters(slurm, on_cpu=all(run.cfg.device == "cpu" for run in runs))
    with folders.held(work_dir):
        queue = Queue(work_dir)
        queued = _queued(runs, queue, may_follow=slurm is not None)
        idle = [run for run in runs if run.folder not in queued]
        for run in idle:
            folders.refuse_foreign(run, sweep.name)
            if slurm is None and folders.state_of(run) != "finished":
                choose_device(run.cfg.device)
        for run in idle:
            for note in folders.prepare(run, sweep.name, work_dir):
                tell(f"Note: {note}")
        missing = [run for run in runs if run.folder in queued or folders.state_of(run) != "finished"]
        tell(f"{sweep.name}: {len(runs) - len(missing)} of {len(runs)} runs are finished in {work_dir}.")
        if slurm is not None and (fresh := [run for run in missing if run.folder not in queued]):
            queue.submit(fresh, slurm)
        if missing and not wait:
            tell("Run the same command again to see how far they are, or without --no-wait to follow them.")
            return
        slots = local.slots_for(missing, at_once) if missing and slurm is None else []
        progress = Progress(runs, missing, len(slots) or 1)
        with progress.bar:
            if slots:
                local.train_here(missing, slots, progress)
            else:
                queue.follow(missing, progress)
        tell(f"\n{format_results(runs, progress.failures)}\n")
    if len(progress.failures) < len(runs):
        _next_steps(work_dir, side_by_side=len(slots) > 1 or slurm is not None)
    if progress.failures:
        raise InputError(
            f"{len(progress.failures)} of {len(runs)} runs failed. The same command tries those again."
        )


def _queued(runs: Sequence[Run], queue: Queue, may_follow: bool) -> set[Path]:
    """The folders that jobs of an earlier command are still working on."""
    alive = queue.states()
    queued = [run for run in runs if queue.id_of(run) in alive]
    for run in queued:
        if (changed := folders.changes(run, run.folder)) or not may_follow:
            since = f", from before {', '.join(changed)} changed" if changed else ""
            remedy = "Wait for it" if changed else "Add --slurm to follow it"
            raise InputError(
                f"Slurm still has job {queue.id_of(run)} for {run.folder}{since}. "
                f"{remedy}, or end the sweep's jobs with: scancel --name={queue.name}"
            )
    return {run.folder for run in queued}


def _next_steps(work_dir: Path, side_by_side: bool) -> None:
    folder, out = shlex.quote(str(work_dir)), shlex.quote(str(work_dir / "leaderboard"))
    if side_by_side:
        tell(
            "These runs shared a machine or had different ones, so their latencies do not compare. Time them:"
        )
        tell(f"  pedext latency {folder}")
    tell(f"For tables and plots:\n  pedext leaderboard {folder} --out {out}")
