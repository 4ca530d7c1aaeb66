"""Spreads a few long jobs over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
MOST_WORKERS = 4  # Each may hold a results file of a million detections.


def run_jobs(function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], is_long: bool) -> list[Result]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, len(jobs), MOST_WORKERS)
    if workers < 2 or not is_long:
        return [function(*job) for job in jobs]
    with ProcessPoolExecutor(workers) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))
