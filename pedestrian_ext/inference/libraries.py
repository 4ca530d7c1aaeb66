"""The optional libraries: a message where one is missing, and none of their telemetry."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from pedestrian_ext.errors import InputError


@contextmanager
def needs(remedy: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed. Install {remedy}.") from error


def library(name: str) -> ModuleType:
    """Imports onnx, onnxruntime, openvino or nncf. The last three would otherwise report their use."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    # Older releases do not read that variable, but all do without this package if it cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    with needs("it, or all that exporting needs with: pip install '.[export]'"):
        module = importlib.import_module(name)
    if name == "onnxruntime":
        module.disable_telemetry_events()  # for Windows, and where the caller imported it before us
    return module
