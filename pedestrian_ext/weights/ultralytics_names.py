"""Which of our layers each layer of Ultralytics' five models is.

A table maps a pattern for the start of one of their names to ours, or to ours and a table for the rest.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

Table = Mapping[str, "str | tuple[str, Table]"]


def renamed(name: str, table: Table) -> str:
    for theirs, entry in table.items():
        if found := re.match(rf"{theirs}(?=\.|$)", name):
            ours, inner = (entry, {}) if isinstance(entry, str) else entry
            rest = renamed(name[found.end() + 1 :], inner)
            return ".".join(filter(None, (found.expand(ours), rest)))
    return name


def _split(unit: Table) -> Table:
    return {"cv1": "main_conv", "cv2": "final_conv", r"m\.(\d+)": (r"blocks.\1", unit)}


def _c3(unit: Table) -> Table:
    return {**_split(unit), "cv2": "short_conv", "cv3": "final_conv"}


def _elan(unit: Table) -> Table:
    return {"cv1": "main_conv", "cv2": ("blocks.0", unit), "cv3": ("blocks.1", unit), "cv4": "final_conv"}


def _yolo(layers: Mapping[int, Table], extra: int = 0) -> Table:
    """The layout that the four YOLO models share. ``extra`` counts layers that follow the SPPF."""
    backbone = ["stem", *(f"stage{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1))]
    backbone += [f"stage4.{place}" for place in range(2, 3 + extra)]
    ours = {index: f"backbone.{name}" for index, name in enumerate(backbone)}
    ours |= {index + extra: name for index, name in _AFTER_BACKBONE.items()}
    return {str(index): (name, layers.get(index, {})) for index, name in ours.items()}


_AFTER_BACKBONE = {
    12: "neck.top_down_layers.0",
    15: "neck.top_down_layers.1",
    16: "neck.downsample_layers.0",
    18: "neck.bottom_up_layers.0",
    19: "neck.downsample_layers.1",
    21: "neck.bottom_up_layers.1",
    22: "bbox_head.head_module",
}
_PAIR: Table = {"cv1": "conv1", "cv2": "conv2"}
_REP: Table = {"conv1": "wide", "conv2": "point"}
_HEAD: Table = {"cv2": "reg_preds", "cv3": "cls_preds"}

_V8 = {**dict.fromkeys((2, 4, 6, 8, 12, 15, 18, 21), _split(_PAIR)), 9: _PAIR, 22: _HEAD}

_GELAN = _elan({"0": ("0", _c3({"cv1": ("conv1", _REP), "cv2": "conv2"}))})
_V9: dict[int, Table] = {
    2: _elan({}),
    **{index: {"cv1": ""} for index in (3, 5, 7, 16, 19)},
    **dict.fromkeys((4, 6, 8, 12, 15, 18, 21), _GELAN),
    9: {"cv1": "conv1", "cv5": "conv2"},
    22: _HEAD,
}

_PSA: Table = {"attn": ("", {"pe": "position", "proj": "project"}), "ffn": "feed_forward"}
_V11 = {
    **dict.fromkeys((2, 4, 13, 16, 19), _split(_PAIR)),
    **dict.fromkeys((6, 8, 22), _split(_c3(_PAIR))),
    9: _PAIR,
    10: _split(_PSA),
    23: _HEAD,
}

_GATED: Table = {**_split(_PAIR), "attn": ("blocks.1", {"gl": "guide", "proj_conv": "project"})}
_WORLD: dict[int, Table] = {
    **_V8,
    **dict.fromkeys((12, 15, 18, 21), _GATED),
    22: {
        r"cv3\.(\d)\.2": r"cls_preds.\1.2.embed",
        r"cv4\.(\d)": (r"cls_preds.\1.2", {"norm": "bn", "logit_scale": "log_scale", "bias": "logit_bias"}),
        **_HEAD,
    },
}

_HG_STEM: Table = {"stem1": "first", "stem2a": "narrow", "stem2b": "widen", "stem3": "merge", "stem4": "last"}
_HG: Table = {r"m\.(\d)": (r"layers.\1", {"conv1": "0", "conv2": "1"}), "sc": "squeeze", "ec": "expand"}
_TRANSFORMER: Table = {
    "(ma|self_attn)": "self_attn.attn",
    "(fc|linear)1": "ffn.layers.0.0",
    "(fc|linear)2": "ffn.layers.1",
    **{f"norm{index + 1}": f"norms.{index}" for index in range(3)},
}
_DECODER: Table = {
    r"input_proj\.(\d)": (r"project.\1", {"0": "conv", "1": "bn"}),
    r"decoder\.layers\.(\d)": (r"layers.\1", _TRANSFORMER),
    "denoising_class_embed": "denoiser.label_embedding",
    "query_pos_head": "position",
    "enc_output": "token_output",
    "enc_score_head": "class_heads.0",
    "enc_bbox_head": "box_heads.0",
    **{rf"dec_score_head\.{index}": f"class_heads.{index + 1}" for index in range(6)},
    **{rf"dec_bbox_head\.{index}": f"box_heads.{index + 1}" for index in range(6)},
}
_RT_DETR: Table = {
    "0": ("backbone.stem", _HG_STEM),
    **{
        str(index): (f"backbone.stage{place}", _HG)
        for index, place in enumerate(["1", "2.0", "2.1", "3.0", "3.1", "3.2", "3.3", "4.0", "4.1"], 1)
    },
    "10": "neck.project.2",
    "11": ("neck.attention", _TRANSFORMER),
    "12": "neck.lateral_layers.0",
    "14": "neck.project.1",
    "16": ("neck.top_down_layers.0", _c3(_REP)),
    "17": "neck.lateral_layers.1",
    "19": "neck.project.0",
    "21": ("neck.top_down_layers.1", _c3(_REP)),
    "22": "neck.downsample_layers.0",
    "24": ("neck.bottom_up_layers.0", _c3(_REP)),
    "25": "neck.downsample_layers.1",
    "27": ("neck.bottom_up_layers.1", _c3(_REP)),
    "28": ("decoder", _DECODER),
}


class Family(NamedTuple):
    name: str
    config: str
    mark: str  # one of their weights that no family after this one has
    table: Table


FAMILIES = (
    Family("RT-DETR-l", "rt-detr-l.py", "0.stem1.conv.weight", _RT_DETR),
    Family("YOLO-World-n (v2)", "yolo-world-n.py", "12.attn.gl.weight", _yolo(_WORLD)),
    Family("YOLO11n", "yolo11n.py", "10.m.0.attn.qkv.conv.weight", _yolo(_V11, extra=1)),
    Family("YOLOv9t", "yolov9t.py", "2.cv4.conv.weight", _yolo(_V9)),
    Family("YOLOv8n", "yolov8n.py", "0.conv.weight", _yolo(_V8)),
)
