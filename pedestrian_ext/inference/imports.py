"""The modules that a user names as part of a checkpoint's model."""

import filecmp
import importlib
import importlib.util
import os
import sys
from pathlib import Path

from pedestrian_ext.engine import faults
from pedestrian_ext.errors import InputError


def imported(module: str | Path) -> str:
    """Imports a module by its name, or by the path of its file or its package's folder. Returns the name."""
    path, name = Path(os.path.abspath(os.path.expanduser(module))), str(module)
    with faults.blamed_on(f"{module} cannot be imported"):
        if path.suffix == ".py" or path.is_dir():
            name = _made_importable(path)
        importlib.import_module(name)
    return name


def _made_importable(path: Path) -> str:
    if not path.exists():
        raise InputError(f"The module {path} does not exist.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that a user's file cannot hide a library.
    importlib.invalidate_caches()
    # Python would quietly take an earlier module of that name. Two runs' copies of one file are the same.
    spec = importlib.util.find_spec(path.stem)
    own = path / "__init__.py" if path.is_dir() else path
    if spec and spec.origin and not (own.exists() and spec.has_location and filecmp.cmp(spec.origin, own)):
        raise InputError(f"{path} cannot be imported, since a different module has its name: {spec.origin}.")
    return path.stem
