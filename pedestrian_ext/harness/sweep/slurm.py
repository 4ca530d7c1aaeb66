"""Hands a sweep's runs to Slurm, as one job array through submitit, and follows them."""

import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError, JobPaths, pickle_load

from pedestrian_ext.data.cache import digest
from pedestrian_ext.engine.run_folder import write_json
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.harness.sweep.folders import job_of, read_json, state_of
from pedestrian_ext.harness.sweep.plan import Run
from pedestrian_ext.harness.sweep.progress import Progress, tell
from pedestrian_ext.harness.sweep.requeue import Requeued

DEFAULTS = {"time": 240, "cpus_per_task": 8, "gpus_per_node": 1, "signal_delay_s": 30}
OURS = {"job_name", "nodes", "ntasks_per_node", "stderr_to_stdout", "use_srun"}
POLL = 10  # seconds
SHARED_DISK_LAG = 60  # seconds for which NFS may show an old file


def sbatch_parameters(options: Mapping[str, Any], on_cpu: bool) -> dict[str, Any]:
    """Checked options over the defaults. Keys are submitit's, which are sbatch's with underscores."""
    options = {key.replace("-", "_"): value for key, value in options.items()}
    known = submitit.SlurmExecutor._valid_parameters() - OURS
    if unknown := sorted(options.keys() - known):
        raise InputError(f"--slurm has no option '{unknown[0]}'. {nearest(unknown[0], known)}")
    given: dict[str, Any] = DEFAULTS | options
    if "gpus_per_node" not in options and (on_cpu or options.keys() & {"gres", "gpus_per_task", "num_gpus"}):
        given["gpus_per_node"] = None
    for key, unit in ("time", "minutes"), ("cpus_per_task", "cores"):
        if type(given[key]) is not int or given[key] < 1:
            raise InputError(f"--slurm {key} must be a whole number of {unit}, not {given[key]!r}.")
    for key, value in options.items():
        if key in ("setup", "teardown", "srun_args"):
            given[key] = [value] if isinstance(value, str) else list(value)
        elif isinstance(value, list | tuple):  # partition=a,b
            given[key] = ",".join(map(str, value))
    if not isinstance(extra := given.get("additional_parameters", {}), dict):
        raise InputError("--slurm additional_parameters must be a dict, such as \"{'reservation': 'NAME'}\".")
    return given | {
        "gpus_per_node": given["gpus_per_node"] or None,
        "additional_parameters": {"requeue": True, **extra},
        # From Slurm 22.05, srun does not inherit the count.
        "srun_args": [f"--cpus-per-task={given['cpus_per_task']}", *given.get("srun_args", ())],
        "stderr_to_stdout": True,
    }


class Queue:
    """The jobs of one sweep's folder. They outlive the command, so their ids are kept there."""

    def __init__(self, work_dir: Path) -> None:
        self.work_dir, self.logs = work_dir, work_dir / ".slurm"
        self.name = f"pedext-{digest(str(work_dir.resolve()))[:8]}"
        self.file = self.logs / "jobs.json"
        self.ids: dict[str, str] = read_json(self.file)  # by the run's folder, from work_dir

    def id_of(self, run: Run) -> str | None:
        return self.ids.get(run.folder.relative_to(self.work_dir).as_posix())

    def states(self) -> dict[str, str]:
        """Of the jobs that are still queued or running. submitit asks sacct, which not every cluster runs."""
        if not self.ids or not shutil.which("squeue"):  # The folder may have been copied off the cluster.
            return {}
        command = ["squeue", "--noheader", "--all", "--array", f"--name={self.name}", "--format=%i %T"]
        answer = subprocess.run(command, capture_output=True, text=True)
        if answer.returncode:
            raise InputError(f"Slurm does not say which jobs are alive: {answer.stderr.strip()} Try again.")
        return dict(line.split() for line in answer.stdout.splitlines())

    def submit(self, runs: Sequence[Run], parameters: Mapping[str, Any]) -> None:
        try:
            executor = submitit.SlurmExecutor(self.logs, max_num_timeout=10**6)  # Requeued sets the limit.
            executor.update_parameters(job_name=self.name, **parameters)
            jobs = executor.submit_array([Requeued(job_of(run)) for run in runs])
        except FailedJobError, FailedSubmissionError:  # submitit has passed on what sbatch said.
            raise InputError("Slurm refused the jobs. Change the options of --slurm.") from None
        for run, job in zip(runs, jobs, strict=True):
            self.ids[run.folder.relative_to(self.work_dir).as_posix()] = job.job_id
        write_json(self.file, self.ids)
        tell(f"Submitted {len(jobs)} to Slurm as job {jobs[0].job_id.partition('_')[0]}, named {self.name}.")

    def follow(self, runs: Sequence[Run], progress: Progress) -> None:
        """Waits until every run's job has left the queue. Interrupting it cancels them."""
        waiting, begun, gone = {str(self.id_of(run)): run for run in runs}, set(), dict[str, float]()
        try:
            while waiting:
                with suppress(InputError):  # The controller may be busy or restarting.
                    states = self.states()
                    progress.at_once = max(list(states.values()).count("RUNNING"), 1)
                    for job_id, run in list(waiting.items()):
                        if states.get(job_id) == "RUNNING" and job_id not in begun:
                            begun.add(job_id)
                            progress.began(run)
                        elif job_id not in states:
                            since = gone.setdefault(job_id, time.monotonic())
                            failure = self._failure(job_id, run, time.monotonic() - since > SHARED_DISK_LAG)
                            if failure or state_of(run) == "finished":
                                progress.ended(waiting.pop(job_id), failure)
                progress.refresh()
                time.sleep(POLL if waiting else 0)
        except KeyboardInterrupt:
            tell("Cancelling the jobs.")
            subprocess.run(["scancel", *waiting])
            while self.states().keys() & waiting.keys():  # So that a restart does not take them for alive.
                time.sleep(1)
            raise

    def _failure(self, job_id: str, run: Run, overdue: bool) -> str | None:
        if state_of(run) == "finished":
            return None
        paths = JobPaths(self.logs, job_id)
        if paths.result_pickle.exists():
            outcome, result = pickle_load(paths.result_pickle)
            if outcome == "error":
                return result.strip().splitlines()[-1].rpartition("InputError: ")[2]
        return f"Job {job_id} was cancelled or killed; see also {paths.stdout}." if overdue else None
