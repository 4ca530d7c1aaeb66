"""Spreads a few long jobs over the cores."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from pedestrian_ext.cores import START_METHOD, allowed_cores

MOST_WORKERS = 4  # Each may hold a results file of a million detections.


def run_jobs[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], is_long: bool
) -> list[Result]:
    cores = len(allowed_cores())
    workers = min(cores, len(jobs), MOST_WORKERS)
    if workers < 2 or not is_long:
        return [function(*job) for job in jobs]
    with ProcessPoolExecutor(workers, multiprocessing.get_context(START_METHOD)) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))
