"""Loops for the CPU, which Numba compiles once and keeps on disk."""

import functools
import importlib
from types import ModuleType
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from pedestrian_ext.files import cache_dir


def load(name: str) -> ModuleType:
    """One of this package's modules, set to use as many threads as PyTorch does."""
    _start(torch.get_num_threads())
    return importlib.import_module(f"{__name__}.{name}")


def array(x: Tensor) -> NDArray:
    """The tensor's own memory, with bfloat16 as uint16."""
    x = x.detach()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


@functools.lru_cache(1)
def _start(threads: int) -> None:
    """Numba is imported only here, since nothing else should wait for it."""
    import numba

    # Its own choices are the package's folder and the home folder, and neither need be writable.
    config: Any = numba.config
    config.CACHE_DIR = config.CACHE_DIR or str(cache_dir("kernels"))
    numba.set_num_threads(min(threads, config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # The two share OpenMP, and Numba's start sets it to all cores.
