"""Opens a torch file that pickles more than tensors, without running any code that it names."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, serialization
from torch._weights_only_unpickler import get_globals_in_pkl

from pedestrian_ext.errors import InputError
from pedestrian_ext.weights import unzipped

FORMAT_VERSION = 1  # of our own checkpoints
ZIP, PICKLE = b"PK", b"\x80"  # how the two formats start


class StandIn:
    """Takes the place of a class or function that a file names, and does nothing.

    ``type(x).__name__`` and ``__module__`` are the original's. An object's pickled attributes are in
    ``vars(x)``, so a module has its ``_parameters``, ``_buffers`` and ``_modules``.
    """

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})


class _Dict:
    """torch's unpickler fills only the standard dicts, so a kind of dict has to become one of those."""

    def __new__(cls, content: Any = None, *_others: Any) -> Any:
        return OrderedDict(content if isinstance(content, dict) else {})


class _NumberType(StandIn):
    def __init__(self, code: str = "", *_others: Any) -> None:
        self.code = code


def _number(kind: _NumberType, content: Any = b"") -> Any:
    """A NumPy scalar as a Python one. Stock MMEngine keeps learning rates and best scores in them."""
    is_number = re.fullmatch(r"[biuf]\d", kind.code)
    return np.frombuffer(content, kind.code).item() if is_number else StandIn()


def _type_by_name(name: str) -> type:
    """dill, which some releases of Ultralytics save with, looks built-in types up and then calls them."""
    return set if name == "set" else StandIn


SPECIAL: dict[str, Callable] = {
    "collections.defaultdict": _Dict,
    "addict.addict.Dict": _Dict,
    "mmcv.utils.config.ConfigDict": _Dict,
    "mmengine.config.config.ConfigDict": _Dict,
    "numpy.dtype": _NumberType,
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
    "dill._dill._load_type": _type_by_name,
}


def read_foreign(path: Path) -> Any:
    """What ``torch.load`` would give, on the CPU, with a ``StandIn`` for all but tensors and plain values."""
    start = _start_of(path)
    if start and not start.startswith((ZIP, PICKLE)):
        raise InputError(
            f"{path} is not a PyTorch file: it starts with {start!r}. "
            "A web page or a Git LFS pointer may have been saved in place of the weights."
        )
    trusted = serialization.get_safe_globals()  # Another library may have allowed its real classes.
    serialization.clear_safe_globals()
    try:
        stand_ins = [(SPECIAL.get(name) or _stand_in(name), name) for name in _globals_in(path, start)]
        serialization.add_safe_globals([StandIn, *stand_ins])
        with path.open("rb") as file:  # Given a path, torch would choose a reader by its suffix.
            if start.startswith(ZIP):
                return torch.load(file, map_location="cpu", weights_only=True)
            return unzipped.load(file)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint that can be opened without running code from it. "
            "If you trust it, load it yourself and save its state_dict alone with torch.save."
        ) from None
    except Exception as error:  # Damage shows as any of a dozen types.
        raise InputError(
            f"{path} is truncated or damaged ({type(error).__name__}). Use another copy."
        ) from None
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(trusted)


def read_safetensors(path: Path) -> dict[str, Tensor]:
    _start_of(path)
    try:
        return load_file(path)
    except SafetensorError:
        raise InputError(f"{path} is truncated or damaged. Use another copy.") from None


def as_checkpoint(opened: Any, source: Path | str) -> dict[str, Any]:
    """With a ``state_dict`` of tensors alone and a ``meta``, also where the file is a bare state dict."""
    whole = opened if isinstance(opened, dict) else {}
    weights = next((whole[key] for key in ("state_dict", "model") if isinstance(whole.get(key), dict)), whole)
    state = {str(name): value for name, value in weights.items() if isinstance(value, Tensor)}
    if not state:
        raise InputError(
            f"{source} holds no state dict. If it is one of Ultralytics' files, use pedext convert on it. "
            "If it is another whole model, save its state_dict alone."
        )
    meta = whole["meta"] if isinstance(whole.get("meta"), dict) else {}
    if meta.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"{source} was written by a later release of pedestrian_ext. Upgrade to open it.")
    return {**({} if weights is whole else whole), "state_dict": state, "meta": meta}


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    with path.open("rb") as file:
        return file.read(16)


def _globals_in(path: Path, start: bytes) -> set[str]:
    with path.open("rb") as file:
        if not start.startswith(ZIP):
            return unzipped.globals_in(file)
        with zipfile.ZipFile(file) as archive:
            [content] = (name for name in archive.namelist() if name.partition("/")[2] == "data.pkl")
            with archive.open(content) as pickled:
                return get_globals_in_pkl(pickled)


def _stand_in(name: str) -> type:
    module, _, kind = name.rpartition(".")
    return type(kind, (StandIn,), {"__module__": module})
