"""How arrays travel between the training process and its workers."""

import pickle
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

SHARED_MEMORY = Path("/dev/shm")


class SharesArrays:
    """Lets spawned workers share one copy of an object's arrays, as forked ones do anyway.

    PyTorch hands a tensor to a new process through shared memory, so the arrays travel as tensors.
    """

    local: tuple[str, ...] = ()  # attributes that workers do not get

    def __getstate__(self) -> tuple[dict, dict]:
        state = {name: value for name, value in vars(self).items() if name not in (*self.local, "_tensors")}
        arrays = {
            name: state.pop(name) for name, value in list(state.items()) if isinstance(value, np.ndarray)
        }
        if "_tensors" not in vars(self):
            self._tensors = {
                name: (
                    torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy()),
                    array.dtype,
                    array.shape,
                )
                for name, array in arrays.items()
            }
        return state, self._tensors

    def __setstate__(self, states: tuple[dict, dict]) -> None:
        vars(self).update(states[0], **dict.fromkeys(self.local))
        for name, (tensor, dtype, shape) in states[1].items():
            setattr(self, name, tensor.numpy().view(dtype).reshape(shape))


class ThroughPipe:
    """Wraps a batch so that it reaches the training process by value, and arrives unwrapped."""

    def __init__(self, batch: Any) -> None:
        self.pickled = pickle.dumps(batch)

    def __reduce__(self) -> tuple:
        return pickle.loads, (self.pickled,)


def quiet_worker(_worker: int) -> None:
    """A worker prints a traceback if the training process stops while taking a batch. Its real errors are
    raised in that process anyway."""
    sys.excepthook = lambda *_: None


def shared_memory_holds(size: int) -> bool:
    """Docker gives a container 64 MB by default, which a few batches fill."""
    return not SHARED_MEMORY.is_dir() or shutil.disk_usage(SHARED_MEMORY).free > size
