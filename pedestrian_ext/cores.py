"""The cores that this process may run on. Commands that import no torch need them too."""

import os
import sys

# Python's own choice, a fork server, would load the libraries and copy the data again for each worker, and
# run a script that has no main guard a second time. Only on Linux is a plain fork supported.
START_METHOD = "fork" if sys.platform == "linux" else None


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
