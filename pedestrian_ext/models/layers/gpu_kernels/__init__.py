"""Kernels for training on a GPU, which Triton compiles once and keeps on disk."""

import functools
import importlib
import warnings
from types import ModuleType

import torch
from torch import Tensor

OLDEST = (8, 0)  # the compute capability from which Triton supports a card


def serve(x: Tensor) -> bool:
    """Whether the kernels can take this tensor. Inference never waits for a compiler."""
    return x.is_cuda and x.dtype != torch.float64 and torch.is_grad_enabled() and _work_on(x.device)


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


@functools.cache
def _work_on(device: torch.device) -> bool:
    if torch.version.hip or torch.cuda.get_device_capability(device) < OLDEST:
        return False
    try:
        with torch.cuda.device(device):
            load("trial").run(device)
    except Exception as error:  # It needs a C compiler, Python's headers and a cache folder.
        warnings.warn(f"Triton cannot run here, so training is slower: {error}", stacklevel=1)
        return False
    return True
