"""Turns an opened Ultralytics file into a checkpoint of ours. Ultralytics itself is not needed."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmyolo.registry import MODELS
from torch import Tensor, nn

import pedestrian_ext.models  # noqa: F401 (registers our models)
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.shipped import shipped_config
from pedestrian_ext.weights.ultralytics_names import FAMILIES, Family, renamed

PACKAGES = ("ultralytics.", "models.yolo")  # The second is YOLOv5's, which deserves a clear refusal too.
LAYER = re.compile(r"(?:module\.|_orig_mod\.|model\.)+(\d+(?:\..+)?)")
CLASS_LOGITS = ("bbox_head.head_module.cls_preds.0.2.weight", "decoder.class_heads.0.weight")
CLASS_BRANCH = "bbox_head.head_module.cls_preds.0.2."
TEXT = "text.matrix"
OURS = f"Ultralytics' weights load only for {', '.join(family.name for family in reversed(FAMILIES))}"


def is_ultralytics(opened: Any) -> bool:
    """Whether what ``read_foreign`` gave is one of their checkpoints, or a state dict with their names."""
    return _network(opened) is not None


def converted(opened: Any) -> dict[str, Any]:
    """A checkpoint with every class of the file, in float32, from the averaged weights if there are any.

    Its ``meta`` names the ``shipped_config`` of the model and, where the file has them, the classes and the
    ``img_size`` of training. ``other_activations`` names the layers whose activation is not ours.
    """
    network = _network(opened)
    attributes = {} if isinstance(network, Mapping) else vars(network)
    theirs = _by_layer(network.items() if isinstance(network, Mapping) else _tensors(network))
    family = next((family for family in FAMILIES if family.mark in theirs), None)
    if family is None:
        raise InputError(f"This is a model that we do not have. {OURS}.")
    weights = {
        renamed(name, family.table): value.detach().float() if value.is_floating_point() else value
        for name, value in theirs.items()
        if not name.endswith("dfl.conv.weight")  # the constant 0, 1, ... 15
    }
    if isinstance(text := attributes.get("txt_feats"), Tensor):
        weights[TEXT] = text.detach().float().flatten(0, -2)

    count = next((len(weights[name]) for name in (*CLASS_LOGITS, TEXT) if name in weights), 1)
    reference = _reference(family, weights, count)
    _check(weights, reference, family)
    if attributes:
        _keep_outputs_under_our_eps(weights, network, reference, family)

    meta: dict[str, Any] = {"shipped_config": family.config}
    names = attributes.get("names") or ()
    if len(names) == count:
        classes = [names[index] for index in sorted(names)] if isinstance(names, Mapping) else names
        meta["dataset_meta"] = {"classes": tuple(map(str, classes))}
    arguments = opened.get("train_args") if isinstance(opened, Mapping) else None
    if isinstance(arguments, Mapping) and isinstance(arguments.get("imgsz"), int):
        meta["img_size"] = arguments["imgsz"]
    unlike = tuple(_other_activations(network, reference, family))
    return {"state_dict": weights, "meta": meta, "other_activations": unlike}


def _network(opened: Any) -> Any:
    """The pickled model or the state dict that a file holds, if it is theirs."""
    parts = [opened.get(key) for key in ("ema", "model", "state_dict")] if isinstance(opened, Mapping) else []
    for part in *parts, opened:
        if type(part).__module__.startswith(PACKAGES):
            return part
        if (
            isinstance(part, Mapping)
            and {family.mark for family in FAMILIES} & _by_layer(part.items()).keys()
        ):
            return part
    return None


def _by_layer(tensors: Any) -> dict[str, Tensor]:
    """The tensors of the list of layers, by names that start with the layer's number."""
    matches = ((LAYER.fullmatch(str(name)), value) for name, value in tensors)
    return {found[1]: value for found, value in matches if found and isinstance(value, Tensor)}


def _modules(module: Any, prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """The attributes of a pickled module and of all below it, each with the start of its weights' names."""
    attributes = getattr(module, "__dict__", {})
    yield prefix, attributes
    for name, child in attributes.get("_modules", {}).items():
        yield from _modules(child, f"{prefix}{name}.")


def _tensors(network: Any) -> Iterator[tuple[str, Any]]:
    for prefix, attributes in _modules(network):
        for kind in "_parameters", "_buffers":
            yield from ((prefix + name, value) for name, value in attributes.get(kind, {}).items())


def _reference(family: Family, weights: Mapping[str, Tensor], count: int) -> nn.Module:
    """Our model of a family, for as many classes and as wide a class branch as the weights have."""
    cfg = Config.fromfile(shipped_config(family.config), import_custom_modules=False).model
    cfg.num_classes = count
    for last in f"{CLASS_BRANCH}weight", f"{CLASS_BRANCH}embed.weight":
        if last in weights:
            cfg.bbox_head.head_module.class_width = weights[last].shape[1]
    with torch.random.fork_rng(devices=[]), DefaultScope.overwrite_default_scope("mmyolo"):
        return MODELS.build(cfg)


def _check(weights: Mapping[str, Tensor], reference: nn.Module, family: Family) -> None:
    ours = {name: value.shape for name, value in reference.state_dict().items()}
    given = {TEXT: ours.get(TEXT)}  # A bare state dict has no text vectors.
    given |= {name: value.shape for name, value in weights.items()}
    if misfits := [name for name in ours | given if ours.get(name) != given.get(name)]:
        raise InputError(
            f"This is not Ultralytics' {family.name}, the nearest model of ours: {len(misfits)} weights "
            f"differ, such as {misfits[0]}. {OURS}, for detection and before fusing."
        )


def _other_activations(network: Any, reference: nn.Module, family: Family) -> Iterator[str]:
    """A user may have changed them, and for months Ultralytics 8.4 built the SPPF without its first one."""
    ours = {name: unit.act for name, unit in reference.named_modules() if isinstance(unit, Conv)}
    for prefix, attributes in _modules(network):
        if "act" in (parts := attributes.get("_modules", {})) and (found := LAYER.fullmatch(prefix[:-1])):
            name = renamed(found[1], family.table)
            if name in ours and type(ours[name]).__name__ != type(parts["act"]).__name__:
                yield name


def _keep_outputs_under_our_eps(
    weights: dict[str, Tensor], network: Any, reference: nn.Module, family: Family
) -> None:
    """A pickled BatchNorm brings its own epsilon. The scale makes up for any difference from ours."""
    for prefix, attributes in _modules(network):
        if "running_var" in attributes.get("_buffers", {}) and (found := LAYER.fullmatch(prefix[:-1])):
            name = renamed(found[1], family.table)
            variance, ours = weights[f"{name}.running_var"], vars(reference.get_submodule(name))
            ratio = (variance + ours["eps"]) / (variance + attributes["eps"])
            weights[f"{name}.weight"] = weights[f"{name}.weight"] * ratio.sqrt()
