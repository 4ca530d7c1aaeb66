"""Work done ahead in threads, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from pedestrian_ext.cores import allowed_cores


def core_count() -> int:
    """The cores that this process may use. OMP_NUM_THREADS lowers it, as it does for PyTorch."""
    cores = len(allowed_cores())
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def ahead[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """``map`` that keeps ``depth`` items in progress. ``Executor.map`` would read all the items first."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(min(core_count(), depth)) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
