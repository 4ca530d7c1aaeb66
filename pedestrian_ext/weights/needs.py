"""The settings of a model that follow from the weights it starts from. They go into the run's config."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from mmyolo.registry import MODELS

from pedestrian_ext.compat.plain import set_value, value_at
from pedestrian_ext.models.heads.branches import V8HeadModule
from pedestrian_ext.models.mmdet_baselines.adapter import SamplePreprocessor
from pedestrian_ext.weights.class_rows import background_rows, classes_in, match_classes
from pedestrian_ext.weights.opening import Weights

NORMALISATION = {
    f"data_preprocessor.{name}": inspect.signature(SamplePreprocessor).parameters[name].default
    for name in ("mean", "std", "bgr_to_rgb")
}
# Each setting, and the value that it has when it is not set.
USUAL = {
    "class_width": None,
    "background_rows": 1,
    **NORMALISATION,
    "backbone.norm_eval": False,
    "backbone.style": "pytorch",
}
CLASS_OUTPUTS = tuple(f"bbox_head.head_module.cls_preds.0.2.{name}" for name in ("weight", "embed.weight"))


def needs_of(weights: Weights, classes: Sequence[str]) -> dict[str, Any]:
    """A class branch is as wide as its class count made it, so COCO's person row fits only COCO's width."""
    widths = (weights.state[name].shape[1:2].numel() for name in CLASS_OUTPUTS if name in weights.state)
    return needs_in(weights.config) | {
        "class_width": next(widths, None),
        "background_rows": background_rows(weights, match_classes(classes, classes_in(weights, classes))),
    }


def needs_in(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value_at(config, f"model.{key}") for key in USUAL}


def meet_needs(model: dict, needs: Mapping[str, Any]) -> list[str]:
    """Fills in those that a model's config has and leaves unset. Returns them as overrides would be typed."""
    met = []
    for key, value in needs.items():
        # ResNet's style moves a stride, and mmdet's base configs always state it.
        unset = value_at(model, key) is None or key == "backbone.style"
        if (
            unset
            and value is not None
            and _takes(model, key)
            and value != (value_at(model, key) or USUAL[key])
        ):
            set_value(model, key, value)
            met.append(f"model.{key}={value}".replace(" ", ""))
    return met


def with_settings(met: Sequence[str]) -> str:
    """The end of the sentence that says what was loaded."""
    return f", and set {' '.join(met)}" if met else ""


def _takes(model: dict, key: str) -> bool:
    if key == "class_width":
        module = value_at(model, "bbox_head.head_module") or {}
        is_ours = isinstance(kind := module.get("type"), str) and issubclass(
            MODELS.get(kind) or object, V8HeadModule
        )
        return is_ours and model["type"] in ("PedestrianYOLO", "YOLOWorld") and key not in module
    from_mmdet = value_at(model, "data_preprocessor.type") == "SamplePreprocessor"
    return from_mmdet and (not key.startswith("backbone.") or value_at(model, "backbone.type") == "ResNet")
