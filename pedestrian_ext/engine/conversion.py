"""Writes another project's weights as a checkpoint of ours."""

import copy
from collections.abc import Collection, Iterable
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS

from pedestrian_ext.engine import faults, settings
from pedestrian_ext.engine.checkpoints import write_checkpoint
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.runner import dataset_of
from pedestrian_ext.engine.trained_settings import adopt_network_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.network import SUFFIXES
from pedestrian_ext.weights.class_rows import classes_in, in_words
from pedestrian_ext.weights.loading import load_whole, unnamed_classes
from pedestrian_ext.weights.needs import meet_needs, needs_of, with_settings
from pedestrian_ext.weights.opening import Weights, open_weights


def write_converted(cfg: Config, out: Path, overridden: Collection[str]) -> Path:
    """The weights are the config's ``load_from``."""
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or choose another --out.")
    if out.suffix.lower() in (".safetensors", *SUFFIXES.values()):
        raise InputError(f"{out} names another format. End --out with .pth. For ONNX, see pedext export.")
    weights = open_weights(cfg.load_from)
    adopt_network_settings(cfg, weights.config, overridden)
    settings.check_settings(cfg)
    if not (classes := _classes(cfg, weights)):
        raise unnamed_classes(weights)
    if cfg.data_root is None:
        cfg.classes = None  # Any dataset that it is tested on has names of its own.
    settings.set_class_count(cfg.model, classes)
    needed = meet_needs(cfg.model, needs_of(weights, classes))
    init_default_scope(cfg.default_scope)
    with faults.blamed_on("The model cannot be built"):
        model = MODELS.build(copy.deepcopy(cfg.model))
    load_whole(model, weights, classes)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, model, {"config": cfg.to_dict(), "dataset_meta": {"classes": classes}})
    say(f"Wrote a detector of {in_words(classes)} at {cfg.img_size} px to {out}{with_settings(needed)}.")
    return out


def _classes(cfg: Config, weights: Weights) -> tuple[str, ...]:
    if cfg.data_root is not None:
        return dataset_of(cfg).classes
    names = [name for name in classes_in(weights) if name != "N/A"] if cfg.classes is None else cfg.classes
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else str(names).split(",")
    return tuple(dict.fromkeys(str(name).strip() for name in listed))
