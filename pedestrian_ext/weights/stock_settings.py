"""The settings in a stock checkpoint's config on which its weights depend."""

from typing import Any

from pedestrian_ext.compat.config_text import stated_in_checkpoint
from pedestrian_ext.compat.plain import set_value, value_at

# Lists of numbers that say which box an output stands for.
GEOMETRY = (
    "model.bbox_head.anchor_generator.basesize_ratio_range",
    "model.rpn_head.anchor_generator.scales",
    "model.rpn_head.anchor_generator.ratios",
    "model.roi_head.bbox_head.bbox_coder.target_stds",
)
YOLO_ANCHORS = "model.bbox_head.prior_generator"


def stock_settings(text: str, is_ssd: bool) -> dict[str, Any]:
    """Weights of the same names and shapes may expect other input, other strides or other anchors.

    Only numbers and flags are taken from the text, so that it cannot choose what is built.
    """
    stated = stated_in_checkpoint(text)
    model = stated.get("model")
    norm = value_at(model, "data_preprocessor") or stated.get("img_norm_cfg")  # as in mmdet 3, and in 2
    inputs: dict[str, Any] = {"square": False, **({"std": (1, 1, 1)} if is_ssd else {})}
    if isinstance(norm, dict) and _are_numbers([norm.get("mean"), norm.get("std")]):
        inputs |= {key: tuple(norm[key]) for key in ("mean", "std")}
        inputs["bgr_to_rgb"] = norm.get("bgr_to_rgb", norm.get("to_rgb")) is True
    backbone = value_at(model, "backbone")
    found: dict[str, Any] = {"model": {"data_preprocessor": inputs, "backbone": {}}}
    if value_at(backbone, "type") == "ResNet" and backbone.get("norm_eval", True) is True:
        found["model"]["backbone"]["norm_eval"] = True
    if (style := value_at(backbone, "style")) in ("pytorch", "caffe"):
        found["model"]["backbone"]["style"] = style
    for key in *GEOMETRY, f"{YOLO_ANCHORS}.base_sizes", f"{YOLO_ANCHORS}.strides":
        if _are_numbers([numbers := value_at(stated, key)]):
            set_value(found, key, numbers)
    return found


def _are_numbers(lists: list) -> bool:
    def numeric(value: Any) -> bool:
        return all(map(numeric, value)) if isinstance(value, list | tuple) else isinstance(value, int | float)

    return all(isinstance(value, list | tuple) for value in lists) and numeric(lists)
