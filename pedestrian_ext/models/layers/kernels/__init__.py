"""Loops for training on a CPU, which Numba compiles once and keeps on disk.

Inference never comes here: it must start at once, work without a cache folder, and survive a fork.
"""

import functools
import hashlib
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from pedestrian_ext.files import cache_dir


def loops(name: str) -> ModuleType:
    """One of this package's modules, set to use as many threads as PyTorch does."""
    _share_threads(torch.get_num_threads())
    return _imported(name)


def array(x: Tensor) -> NDArray:
    """The tensor's own memory, with bfloat16 as uint16."""
    x = x.detach()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


@functools.lru_cache(1)
def _share_threads(threads: int) -> None:
    import numba

    config: Any = numba.config
    numba.set_num_threads(min(threads, config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # The two share OpenMP, and Numba's start sets it to all cores.


@functools.cache
def _imported(name: str) -> ModuleType:
    import numba

    config: Any = numba.config
    # Numba notices a change only in the file that holds a loop, so the shared file names the folder.
    shared = hashlib.sha256(Path(__file__).with_name("common.py").read_bytes()).hexdigest()[:12]
    # Its own choices are the package's folder and the home folder, and neither need be writable.
    chosen = config.CACHE_DIR
    config.CACHE_DIR = str(Path(chosen or cache_dir("kernels"), shared))
    try:
        return importlib.import_module(f"{__name__}.{name}")
    finally:
        config.CACHE_DIR = chosen
