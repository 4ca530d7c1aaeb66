"""What a Slurm job runs. It waits beside the run, so Slurm's signals meet a process that can answer them."""

import time
from dataclasses import dataclass

from submitit.helpers import DelayedSubmission

from pedestrian_ext.errors import InputError
from pedestrian_ext.harness.sweep.job import STOPPED, Job, Slot, stop

MOST_STALLS = 5
WARNING_LAG = 5  # seconds


@dataclass
class Requeued:
    job: Job
    stalls: int = 0  # attempts in a row that finished no epoch
    saved: int | None = None  # when last.pth was written, as of the previous attempt

    def __call__(self) -> None:
        process = self.job.start("spawn", Slot())
        try:
            process.join()
            if process.exitcode == STOPPED:
                time.sleep(WARNING_LAG)  # At a pre-emption, the signal to requeue comes after SIGTERM.
        finally:
            stop([process])
        if failure := self.job.failure(process.exitcode):
            raise InputError(failure)  # So that Slurm, too, counts the job as failed.

    def checkpoint(self) -> DelayedSubmission:
        """submitit calls this before it requeues. The run saves every epoch, so there is nothing to write."""
        last = self.job.folder / "last.pth"
        saved = last.stat().st_mtime_ns if last.exists() else None
        stalls = self.stalls + 1 if saved == self.saved else 0
        if stalls >= MOST_STALLS:
            raise InputError(f"{stalls} attempts in a row finished no epoch. Raise --slurm time=MINUTES.")
        return DelayedSubmission(Requeued(self.job, stalls, saved))
