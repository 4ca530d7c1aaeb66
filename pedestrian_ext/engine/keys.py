"""Refuses nested keys that nothing would read. MMEngine accepts any key."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any

from mmcv.ops import RoIAlign
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry
from mmyolo import registry

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.compat.stock import STOCK_KEYS, refuse_spent_variable
from pedestrian_ext.data.loading.augment import Augmentation
from pedestrian_ext.engine import settings
from pedestrian_ext.engine.ema import WeightAverage
from pedestrian_ext.engine.schedule import WarmupLinearSchedule
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.models.heads.detections import TestConfig

# The class that reads each dict of our configs that is not built from a registry, or else its keys.
READERS = {
    "augment": Augmentation,
    "schedule": WarmupLinearSchedule,
    "ema": WeightAverage,
    "model.test_cfg": TestConfig,
    "model.test_proposals": {"nms_pre", "max_per_img", "nms", "min_bbox_size"},
    "model.train_cfg": {"assigner", "initial_assigner", "initial_epoch"},
    "optim_wrapper.clip_grad": {"type", "max_norm", "norm_type", "clip_value", "foreach"},
    "env_cfg": {"cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"},
    "env_cfg.mp_cfg": {"mp_start_method"},
    "env_cfg.dist_cfg": {"backend", "timeout", "port", "init_method"},
}
# The same for dicts that may stand anywhere, by their own name.
PARTS = {
    "nms": {"iou_threshold", "class_agnostic", "offset", "score_threshold", "max_num", "split_thr"},
    "roi_layer": RoIAlign,
}
MMDET_TRAIN_CFG = {
    *("assigner", "sampler", "allowed_border", "pos_weight", "neg_pos_ratio", "smoothl1_beta"),
    *("rpn", "rpn_proposal", "rcnn"),
}
# Keys that a builder takes out before it calls the class.
BUILDERS_KEYS = {"type", "_scope_", "switch", "constructor", "paramwise_cfg", "priority", "requires_grad"}
REGISTRIES = [value for value in vars(registry).values() if isinstance(value, Registry)]


def check_override(cfg: Config, key: str, value: Any) -> None:
    """A key may be overridden if the config has it, or if the class that it belongs to takes it."""
    ours = settings.is_ours(cfg)
    if ours:
        settings.refuse_derived(key)
    else:
        refuse_spent_variable(cfg, key)
    node: Any = {**dict.fromkeys(settings.known_keys() if ours else STOCK_KEYS), **cfg}
    steps = key.split(".")
    for depth, step in enumerate(steps):
        path = ".".join(steps[:depth])
        if node is None:
            return  # A new part, which its class checks.
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, Mapping):
            raise InputError(f"'{key}' cannot be set, since {path} is {node!r}. Set {path} as a whole.")
        if step not in node and step != "_delete_":
            accepted, open_ended = _parameters(_reader(path if ours else "", node, cfg))
            known = {*node, *accepted, *(BUILDERS_KEYS if "type" in node else ())}
            # Where we cannot tell what a stock part takes, only a near miss is taken for a slip.
            excused = (
                open_ended and depth and not ours and not difflib.get_close_matches(step, known, cutoff=0.8)
            )
            if step not in known and not excused:
                raise InputError(
                    f"There is no setting '{key}'. {nearest(step, known - BUILDERS_KEYS | {*node})}"
                )
        node = node.get(step)
    if isinstance(node, int | float) and not isinstance(node, bool) and isinstance(value, str):
        raise InputError(f"{key} must be a number, not {value!r}.")


def check_arguments(cfg: Config) -> None:
    """Checks the model and recipe of one of our configs against the classes that will be built."""
    for top in (*settings.RECIPE, "env_cfg", "custom_hooks"):
        for path, node in nested_dicts(cfg.get(top), top):
            if path in settings.DERIVED:
                settings.refuse_derived(path)
            reader = _reader(path, node, cfg)
            if reader is None and "type" in node and not path.endswith("_cfg"):
                names = {name for found in REGISTRIES for name in found.module_dict}
                raise InputError(
                    f"{path}.type is '{node['type']}', which is not registered. "
                    f"{nearest(str(node['type']), names, listed=False)} "
                    "Your own module goes in custom_imports."
                )
            accepted, open_ended = _parameters(reader)
            for key in [] if open_ended else node.keys() - accepted - BUILDERS_KEYS:
                settings.refuse_derived(f"{path}.{key}")
                raise InputError(
                    f"There is no setting '{path}.{key}'. {nearest(key, accepted)} "
                    "When you change a type, _delete_=True drops the arguments of the old one."
                )


def _reader(path: str, node: Mapping, cfg: Config) -> Any:
    kind, inherited = node.get("type"), cfg.model.get("_scope_") if path.startswith("model.") else None
    scope = node.get("_scope_") or inherited or cfg.get("default_scope")
    if (path, scope) == ("model.train_cfg", "mmdet"):
        return MMDET_TRAIN_CFG
    if reader := READERS.get(path) or PARTS.get(path.rpartition(".")[2]):
        return reader
    if not isinstance(kind, str):
        return kind
    with DefaultScope.overwrite_default_scope(scope):
        for candidates in REGISTRIES:
            with candidates.switch_scope_and_registry(scope) as scoped:
                if found := scoped.get(kind):
                    return found
    return None


def _parameters(reader: Any) -> tuple[set[str], bool]:
    """The keywords that a class names, following ``**kwargs`` to its parents, and whether any will do."""
    if isinstance(reader, set):
        return reader, False
    names: set[str] = set()
    for owner in reader.__mro__[:-1] if inspect.isclass(reader) else ():
        if "__init__" in vars(owner):
            parameters = list(inspect.signature(vars(owner)["__init__"]).parameters.values())[1:]
            names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                return names, False
    return names, True
