"""Opens a torch file that pickles more than tensors, without running any code that it names."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import serialization
from torch._weights_only_unpickler import get_globals_in_pkl

from pedestrian_ext.errors import InputError

LEGACY_PICKLES = 4  # Before the zip format: a magic number, a version, the machine, and then the content.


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


def _type_by_name(name: str) -> type:
    """dill, which some releases of Ultralytics save with, looks built-in types up and then calls them."""
    return set if name == "set" else StandIn


SPECIAL: dict[str, Callable] = {
    "collections.defaultdict": _Dict,
    "addict.addict.Dict": _Dict,
    "mmcv.utils.config.ConfigDict": _Dict,
    "mmengine.config.config.ConfigDict": _Dict,
    "dill._dill._load_type": _type_by_name,
}


def read_foreign(path: Path) -> Any:
    """What ``torch.load`` would give, on the CPU, with a ``StandIn`` for all but tensors and plain values."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    trusted = serialization.get_safe_globals()  # Another library may have allowed its real classes.
    serialization.clear_safe_globals()
    try:
        stand_ins = [(SPECIAL.get(name) or _stand_in(name), name) for name in _globals_in(path)]
        serialization.add_safe_globals([StandIn, *stand_ins])
        with path.open("rb") as file:  # Given a path, torch would choose a reader by its suffix.
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint that can be opened without running code from it. "
            "If you trust it, load it yourself and save its state_dict alone with torch.save."
        ) from None
    except PermissionError:
        raise
    except Exception as error:  # Damage shows as any of a dozen types.
        raise InputError(
            f"{path} is truncated or damaged ({type(error).__name__}). Use another copy."
        ) from None
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(trusted)


def _globals_in(path: Path) -> set[str]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if not is_zip:
            return set().union(*(get_globals_in_pkl(file) for _ in range(LEGACY_PICKLES)))
        with zipfile.ZipFile(file) as archive:
            [content] = (name for name in archive.namelist() if name.partition("/")[2] == "data.pkl")
            with archive.open(content) as pickled:
                return get_globals_in_pkl(pickled)


def _stand_in(name: str) -> type:
    module, _, kind = name.rpartition(".")
    return type(kind, (StandIn,), {"__module__": module})
