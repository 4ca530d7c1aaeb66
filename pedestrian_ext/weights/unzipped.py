"""Reads torch's format from before zip files, in which OpenMMLab publishes its checkpoints.

PyTorch opens it only by running the file's code. Here its safe unpickler reads the content, and a file must
hold every byte of its tensors.

The file is five pickles: a magic number, a version, the machine, the content, and the keys of the storages.
Each storage follows as its number of elements and then its bytes.
"""

import os
from io import BufferedReader
from typing import Any

import numpy as np
import torch
from torch._weights_only_unpickler import Unpickler, get_globals_in_pkl
from torch.serialization import MAGIC_NUMBER, PROTOCOL_VERSION
from torch.storage import TypedStorage

HEADERS = 3


def globals_in(file: BufferedReader) -> set[str]:
    return set().union(*(get_globals_in_pkl(file) for _ in range(HEADERS + 1)))


def load(file: BufferedReader) -> Any:
    reader = _Reader(file)
    magic, version, _machine = (reader.load() for _ in range(HEADERS))
    if (magic, version) != (MAGIC_NUMBER, PROTOCOL_VERSION):
        raise ValueError("not a torch file")
    content = reader.load()
    for key in reader.load():
        count, memory = reader.unfilled.pop(key)
        if int.from_bytes(file.read(8), "little") != count or file.readinto(memory) != len(memory):
            raise EOFError(key)
    if reader.unfilled:
        raise EOFError
    return content


class _Reader(Unpickler):
    def __init__(self, file: BufferedReader) -> None:
        super().__init__(file, encoding="utf-8")
        self.room = os.fstat(file.fileno()).st_size
        self.unfilled: dict[str, tuple[int, np.ndarray]] = {}

    def persistent_load(self, saved_id: tuple) -> TypedStorage:
        _, kind, key, _device, count, view = saved_id
        if view is not None:
            raise ValueError("a view of a storage, which torch last wrote before 1.0")
        if key not in self.unfilled:
            self.room -= (size := count * kind.dtype.itemsize)
            if self.room < 0:
                raise EOFError(key)
            self.unfilled[key] = count, np.zeros(size, np.uint8)
        # Memory that NumPy owns cannot grow, so a tensor that reaches past its storage is an error.
        storage = torch.from_numpy(self.unfilled[key][1]).untyped_storage()
        return TypedStorage(wrap_storage=storage, dtype=kind.dtype, _internal=True)
