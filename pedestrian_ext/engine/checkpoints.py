"""Checkpoints of tensors and plain values only, so that opening one never runs code."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pedestrian_ext.compat.plain import plain
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing

FORMAT_VERSION = 1
ENOUGH_TO_START_FROM = 0.1  # the share of a model's values below which load_from names the wrong file


def write_checkpoint(path: Path, model: nn.Module, meta: dict[str, Any], **others: Any) -> None:
    meta = {"format_version": FORMAT_VERSION, **meta}
    checkpoint = plain({"state_dict": model.state_dict(), "meta": meta, **others})
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch hides a failed write behind a failed check of its own.
            raise error.__context__ or error from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint with ``state_dict`` and ``meta``, also where the file is a bare state dict."""
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a checkpoint of tensors and plain values. It was not opened, since that could "
            "run code. If you trust it, save its state_dict alone with torch.save."
        ) from None
    except Exception as error:  # Damage shows as any of a dozen types.
        raise InputError(
            f"{path} is truncated or damaged ({type(error).__name__}). Use another copy."
        ) from None
    weights = checkpoint.get("state_dict", checkpoint) if isinstance(checkpoint, dict) else None
    if not isinstance(weights, dict) or not any(isinstance(value, Tensor) for value in weights.values()):
        raise InputError(f"{path} holds no model weights.")
    checkpoint = (
        {"meta": {}, **checkpoint} if "state_dict" in checkpoint else {"state_dict": weights, "meta": {}}
    )
    if checkpoint["meta"].get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release of pedestrian_ext. Upgrade to open it.")
    return checkpoint


def load_exactly(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    own = model.state_dict()
    if misfits := sorted((own.keys() | weights.keys()) - _fitting(model, weights).keys()):
        raise InputError(
            f"{path} does not fit this config's model: {len(misfits)} weights differ, such as {misfits[0]}. "
            "Use the resolved_config.py of the run that wrote it."
        )
    model.load_state_dict(weights)


def load_what_fits(model: nn.Module, path: Path) -> str:
    """Starts a model from the weights that match its own in name and shape. Says how much that was."""
    fitting = _fitting(model, read_checkpoint(path)["state_dict"])
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    share = sum(sizes.get(name, 0) for name in fitting) / sum(sizes.values())
    if share < ENOUGH_TO_START_FROM:
        raise InputError(
            f"{path} fits only {share:.0%} of this model. Set load_from to weights of its family."
        )
    model.load_state_dict(fitting, strict=False)
    return f"Loaded {share:.0%} of the model's parameters from {path}."


def _fitting(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    own = model.state_dict()
    return {k: v for k, v in weights.items() if k in own and getattr(v, "shape", None) == own[k].shape}


def check_classes(meta: dict[str, Any], classes: tuple[str, ...], path: Path) -> None:
    """A detector of one class may be scored on any one class, since datasets name people differently."""
    trained = tuple(meta.get("dataset_meta", {}).get("classes", classes))
    if trained != classes and not len(trained) == len(classes) == 1:
        raise InputError(
            f"{path} detects {', '.join(trained)}, but the data has {', '.join(classes)}. "
            "Set 'classes' to the same names, in the same order."
        )
