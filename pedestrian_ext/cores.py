"""The cores that this process may use, and how it starts others. Commands without torch need this too."""

import multiprocessing
import os
import sys

# Python's own choice, a fork server, would load the libraries and copy the data again for each worker, and
# run a script that has no main guard a second time. Only on Linux is a plain fork supported.
START_METHOD = "fork" if sys.platform == "linux" else None


def adopt_start_method() -> None:
    """Only for a process that is all ours. Under any other method, the locks that Numba and tqdm make
    need one more process to watch them, which warns of a leak when a run is killed."""
    multiprocessing.set_start_method(START_METHOD, force=True)


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
