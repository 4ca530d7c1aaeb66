"""Brings every kind of weights file to one form."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pedestrian_ext.compat.config_text import stated_in
from pedestrian_ext.compat.plain import value_at
from pedestrian_ext.data.fitting import STRIDE
from pedestrian_ext.errors import InputError
from pedestrian_ext.weights import hub_names, ultralytics
from pedestrian_ext.weights.reading import as_checkpoint, read_foreign
from pedestrian_ext.weights.sources import locate


@dataclass(frozen=True)
class Weights:
    """A file's tensors under our names. For MMEngine's and Ultralytics' files they are the averaged ones."""

    source: str
    state: dict[str, Tensor]
    classes: tuple[str, ...] | None = None
    # A checkpoint of ours has its whole config. Others have the few settings that their weights depend on.
    config: Mapping[str, Any] = field(default_factory=dict)
    meta: Mapping[str, Any] = field(default_factory=dict)  # only of ours


def open_weights(source: str) -> Weights:
    """Runs no code from the file."""
    path = locate(source)
    opened = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else read_foreign(path)
    if ultralytics.is_ultralytics(opened):
        return _from_ultralytics(source, opened)
    checkpoint = as_checkpoint(opened, source)
    meta = checkpoint["meta"]
    # A model that was saved from several GPUs has this prefix.
    state = {name.removeprefix("module."): value for name, value in checkpoint["state_dict"].items()}
    if "format_version" in meta:
        return Weights(source, state, _classes(meta), meta.get("config", {}), meta)
    if hub_names.is_transformers_detr(state):
        return _from_transformers(source, state, path.with_name("config.json"))
    if hub_names.is_backbone(state):
        from_caffe = "features.31.weight" in state  # mmdet's copy of VGG, made for SSD
        return Weights(source, hub_names.from_backbone(state), config=_stock_settings("", from_caffe))
    text = meta.get("cfg") or meta.get("config")
    config = _stock_settings(text if isinstance(text, str) else "", "neck.l2_norm.weight" in state)
    return Weights(source, state, _classes(meta), config)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        return load_file(path)
    except SafetensorError:
        raise InputError(f"{path} is truncated or damaged. Use another copy.") from None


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
    return Weights(source, checkpoint["state_dict"], _classes(meta), config)


def _from_transformers(source: str, state: dict[str, Tensor], config_file: Path) -> Weights:
    try:
        config = json.loads(config_file.read_text(encoding="utf-8-sig"))
        classes = tuple(str(config["id2label"][str(index)]) for index in range(len(config["id2label"])))
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{source} needs the config.json with its id2label beside it, to say which row is which class."
        ) from None
    if config.get("dilation"):
        raise InputError(f"{source} is a dilated DETR, and ours is not. Use facebook/detr-resnet-50.")
    model = {"backbone": {"norm_eval": True}, "data_preprocessor": {"square": False}}
    return Weights(source, hub_names.from_transformers_detr(state), classes, {"model": model})


def _stock_settings(text: str, is_ssd: bool) -> dict[str, Any]:
    """Weights of the same names and shapes may expect other input, other strides or other anchors.

    Only numbers and flags are taken from the text, so that it cannot choose what is built.
    """
    stated = stated_in(text)
    model = stated.get("model")
    norm = value_at(model, "data_preprocessor") or stated.get("img_norm_cfg")  # as in mmdet 3, and in 2
    inputs: dict[str, Any] = {"square": False, **({"std": (1, 1, 1)} if is_ssd else {})}
    if isinstance(norm, dict) and _are_numbers([norm.get("mean"), norm.get("std")]):
        inputs |= {key: tuple(norm[key]) for key in ("mean", "std")}
        inputs["bgr_to_rgb"] = norm.get("bgr_to_rgb", norm.get("to_rgb")) is True
    found: dict[str, Any] = {"data_preprocessor": inputs, "backbone": {}, "bbox_head": {}}
    if value_at(model, "backbone.norm_eval") is True:
        found["backbone"]["norm_eval"] = True
    if (style := value_at(model, "backbone.style")) in ("pytorch", "caffe"):
        found["backbone"]["style"] = style
    anchors = {key: value_at(model, f"bbox_head.prior_generator.{key}") for key in ("base_sizes", "strides")}
    if _are_numbers(list(anchors.values())):
        found["bbox_head"]["prior_generator"] = anchors
    return {"model": found}


def _are_numbers(lists: list) -> bool:
    def numeric(value: Any) -> bool:
        return all(map(numeric, value)) if isinstance(value, list | tuple) else isinstance(value, int | float)

    return all(isinstance(value, list | tuple) for value in lists) and numeric(lists)
