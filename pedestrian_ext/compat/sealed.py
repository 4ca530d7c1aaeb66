"""Builds a model from a config that came in a file, which must not be able to choose code to run.

MMEngine's registries import any dotted name, mmcv passes the type of an NMS to ``eval``, and a few stock
classes execute a config file or download a model.
"""

import importlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from mmengine.registry import DefaultScope, Registry
from torch import nn

from pedestrian_ext.compat.plain import nested_dicts

SCOPES = (None, "mmyolo", "mmdet", "mmengine")
STACK = ("mmyolo", "mmdet", "mmcv", "mmengine", "torch")
# The stack's classes that only compute. A class from anywhere else was registered by code that already ran.
PARTS = re.compile(
    r"torch\.nn\.|mmcv\.(cnn\.bricks|ops)\.|mmengine\.model\.|mmyolo\.models\.|mmdet\.models\.("
    r"backbones|necks|dense_heads|roi_heads|layers|losses|data_preprocessors"
    r"|task_modules\.(assigners|coders|prior_generators|samplers)"
    r"|detectors\.(single_stage|two_stage|faster_rcnn|mask_rcnn|detr|rtmdet)$)"
)
STARTING_WEIGHTS = ("init_cfg", "pretrained")


class Refused(Exception):
    """Its text is the name that a config asked for."""


@contextmanager
def sealed(model: dict, modules: Collection[str] = ()) -> Iterator[None]:
    """Strips ``model`` of its starting weights. Inside the block, only registered parts can be built, and
    classes by a dotted name in the ``modules`` or packages that the user has named."""
    for path, part in nested_dicts(model, "model"):
        for key in STARTING_WEIGHTS:
            part.pop(key, None)
        names = "nms|soft_nms" if "nms" in path.rpartition(".")[2] else r"\w+(\.\w+)*"
        if "type" in part and not re.fullmatch(names, str(part["type"])):
            raise Refused(part["type"])
        if part.get("_scope_") not in SCOPES:
            raise Refused(part["_scope_"])

    look_up = Registry.get

    # Looking at the config is not enough: some classes make a type out of an ordinary argument.
    def checked(registry: Registry, key: str) -> Any:
        found = _own_class(key, modules)
        if found is None and key.rpartition(".")[0] in ("", *SCOPES):
            found = look_up(registry, key)
        home = getattr(found, "__module__", "")
        if found is None or (home.partition(".")[0] in STACK and not PARTS.match(home)):
            raise Refused(key)
        return found

    with (
        patch("mmengine.registry.registry.get_object_from_string", return_value=None),
        patch.object(Registry, "get", checked),
        DefaultScope.overwrite_default_scope("mmyolo"),
    ):
        yield


def _own_class(key: str, modules: Collection[str]) -> type | None:
    """A layer that such a module offers, or a class that it defines. Not just anything that it imports."""
    module, _, name = key.rpartition(".")
    if ".__" in key or not any(f"{module}.".startswith(f"{named}.") for named in modules):
        return None
    found = getattr(importlib.import_module(module), name, None)
    is_own = isinstance(found, type) and (issubclass(found, nn.Module) or found.__module__ == module)
    return found if is_own else None
