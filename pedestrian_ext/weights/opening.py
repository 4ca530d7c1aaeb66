"""Brings every kind of weights file to one form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from pedestrian_ext.compat.plain import value_at
from pedestrian_ext.compat.stock import open_checkpoints_with
from pedestrian_ext.data.fitting import STRIDE
from pedestrian_ext.errors import InputError
from pedestrian_ext.weights import other_names, ultralytics
from pedestrian_ext.weights.reading import as_checkpoint, read_foreign, read_safetensors
from pedestrian_ext.weights.sources import beside, located
from pedestrian_ext.weights.stock_settings import stock_settings


@dataclass(frozen=True)
class Weights:
    """A file's tensors under our names. For MMEngine's and Ultralytics' files they are the averaged ones."""

    source: str
    state: dict[str, Tensor]
    classes: tuple[str, ...] | None = None
    # A checkpoint of ours has its whole config. Others have the few settings that their weights depend on.
    config: Mapping[str, Any] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)  # only of ours
    other_activations: tuple[str, ...] = ()  # the layers whose activation in the file is not ours
    model_config: str | None = None  # the shipped config of the file's model, if that is known


def open_weights(source: str) -> Weights:
    """Runs no code from the file."""
    opened = _read(source)
    if ultralytics.is_ultralytics(opened):
        return _from_ultralytics(source, opened)
    checkpoint = as_checkpoint(opened, source)
    meta = checkpoint["meta"]
    # A model that was saved from several GPUs has this prefix.
    state = {name.removeprefix("module."): value for name, value in checkpoint["state_dict"].items()}
    if "format_version" in meta:
        return Weights(source, state, _classes(meta), meta.get("config", {}), meta)
    if other_names.is_transformers_detr(state):
        return _from_transformers(source, state)
    if other_names.is_backbone(state):
        from_caffe = "features.31.weight" in state  # mmdet's copy of VGG, made for SSD
        return Weights(source, other_names.from_backbone(state), config=stock_settings("", from_caffe))
    if other_names.is_mmdet_rtmdet(state):
        state = other_names.from_mmdet_rtmdet(state)
    text = meta.get("cfg") or meta.get("config")
    config = stock_settings(text if isinstance(text, str) else "", "neck.l2_norm.weight" in state)
    return Weights(source, state, _classes(meta), config)


def make_mmengine_read_safely() -> None:
    """For a stock config's ``load_from``, and for the ``init_cfg`` of any config's parts."""
    open_checkpoints_with(lambda source: as_checkpoint(_read(source), source))


def _read(source: str) -> Any:
    with located(source) as path:
        return read_safetensors(path) if path.suffix.lower() == ".safetensors" else read_foreign(path)


def _classes(meta: Mapping[str, Any]) -> tuple[str, ...] | None:
    """mmdet has kept the names in three places."""
    for key in "dataset_meta.classes", "dataset_meta.CLASSES", "CLASSES":
        if isinstance(names := value_at(meta, key), str | list | tuple) and names:
            return (names,) if isinstance(names, str) else tuple(map(str, names))
    return None


def _from_ultralytics(source: str, opened: Any) -> Weights:
    try:
        checkpoint = ultralytics.converted(opened)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    meta = checkpoint["meta"]
    config = {"img_size": -(-meta["img_size"] // STRIDE) * STRIDE} if "img_size" in meta else {}
    return Weights(
        source,
        checkpoint["state_dict"],
        _classes(meta),
        config,
        {},
        checkpoint["other_activations"],
        meta["shipped_config"],
    )


def _from_transformers(source: str, state: dict[str, Tensor]) -> Weights:
    config_file = beside(source, "config.json")
    try:
        config = json.loads(config_file.read_text(encoding="utf-8-sig"))
        classes = tuple(str(config["id2label"][str(index)]) for index in range(len(config["id2label"])))
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(
            f"{source} needs the config.json with its id2label beside it, to say which row is which class."
        ) from None
    if config.get("dilation"):
        raise InputError(f"{source} is a dilated DETR, and ours is not. Use facebook/detr-resnet-50.")
    model = {"backbone": {"norm_eval": True}, "data_preprocessor": {"square": False}}
    return Weights(source, other_names.from_transformers_detr(state), classes, {"model": model})
