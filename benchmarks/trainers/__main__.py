"""Runs one trainer, an epoch each time that a line arrives on standard input, and reports each as JSON."""

import importlib
import json
import os
import resource
import sys
import time

STARTED = time.perf_counter()


class Stopwatch:
    def __init__(self, pipe: int) -> None:
        self.reports, self.started, self.first = open(pipe, "w", buffering=1), STARTED, True  # noqa: SIM115

    def start(self, *_: object) -> None:
        if not self.first:  # The first epoch's time includes setting up.
            if not sys.stdin.readline():
                os.killpg(0, 9)  # With its loader's workers.
            self.started = time.perf_counter()

    def stop(self, *_: object, **more: float) -> None:
        import torch

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            peak = torch.cuda.max_memory_reserved()
        print(
            json.dumps({"seconds": time.perf_counter() - self.started, "peak": peak, **more}),
            file=self.reports,
        )
        self.first = False


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    importlib.import_module(f"trainers.{job['module']}").train(job, Stopwatch(job["pipe"]))
