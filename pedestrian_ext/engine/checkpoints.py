"""Checkpoints of tensors and plain values only, so that opening one never runs code."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pedestrian_ext.compat.plain import plain
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing
from pedestrian_ext.weights.levels import strides_of
from pedestrian_ext.weights.reading import FORMAT_VERSION, as_checkpoint, read_foreign


def write_checkpoint(path: Path, model: nn.Module, meta: dict[str, Any], **others: Any) -> None:
    meta = {"format_version": FORMAT_VERSION, "strides": strides_of(model), **meta}
    checkpoint = plain({"state_dict": model.state_dict(), "meta": meta, **others})
    # Given a file, torch hides why a write failed, and if interrupted, aborts once the file is closed.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint with ``state_dict`` and ``meta``. The second is empty unless the file is one of ours."""
    checkpoint = as_checkpoint(read_foreign(path), path)
    return checkpoint if "format_version" in checkpoint["meta"] else {**checkpoint, "meta": {}}


def load_exactly(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    own, given = ({name: x.shape for name, x in state.items()} for state in (model.state_dict(), weights))
    if misfits := sorted(name for name in own | given if own.get(name) != given.get(name)):
        raise InputError(
            f"{path} does not fit this config's model: {len(misfits)} weights differ, such as {misfits[0]}. "
            "Use the resolved_config.py of the run that wrote it."
        )
    model.load_state_dict(weights)


def check_classes(meta: dict[str, Any], classes: tuple[str, ...], path: Path) -> None:
    """A detector of one class may be scored on any one class, since datasets name people differently."""
    trained = tuple(meta.get("dataset_meta", {}).get("classes", classes))
    if trained != classes and not len(trained) == len(classes) == 1:
        raise InputError(
            f"{path} detects {', '.join(trained)}, but the data has {', '.join(classes)}. "
            "Set 'classes' to the same names, in the same order."
        )
