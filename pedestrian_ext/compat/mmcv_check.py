"""Finds out whether the mmcv in this environment is one that we can use."""

import importlib
import importlib.util
from types import SimpleNamespace

import torch
from mmengine.utils import digit_version

from pedestrian_ext.errors import InputError

REMEDY = "To repair it, run: pip uninstall -y mmcv mmcv-full mmcv-lite && pip install mmcv-lite==2.0.1"


def has_compiled_ops() -> bool:
    """Whether mmcv comes with its compiled ops. An mmcv that MMYOLO cannot use is an error."""
    try:
        version = importlib.import_module("mmcv").__version__
    except (ImportError, AttributeError) as error:  # Uninstalling one of two mmcvs leaves half of the other.
        raise InputError(f"mmcv cannot be imported ({error}). {REMEDY}") from error
    if not digit_version("2.0.0rc4") <= digit_version(version) < digit_version("2.1.0"):
        raise InputError(f"mmcv {version} is installed, but MMYOLO needs 2.0.x. {REMEDY}")
    if importlib.util.find_spec("mmcv._ext") is None:
        return False
    try:
        importlib.import_module("mmcv._ext")
    except ImportError as error:
        raise InputError(
            f"mmcv's compiled ops do not load with torch {torch.__version__} ({error}). {REMEDY}"
        ) from error
    return True


def answer_for_the_stack(compiled: bool) -> None:
    """MMEngine and mmcv look for the compiled ops with ``pkgutil.find_loader``, which Python 3.14 dropped."""
    loader = importlib.import_module("mmcv._ext").__loader__ if compiled else None
    for asker in "mmengine.utils.dl_utils.misc", "mmcv.utils.ext_loader":
        vars(importlib.import_module(asker))["pkgutil"] = SimpleNamespace(find_loader=lambda _name: loader)
