"""Our names for transformers' DETR, mmdet's RTMDet, and timm's and torchvision's backbones."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

State = dict[str, Tensor]

# The patterns of a table are applied in turn.
DETR_NAMES = (
    (r"^model\.backbone\.(conv_encoder\.)?model\.", "backbone."),
    (r"^model\.input_projection\.", "neck.convs.0.conv."),
    (r"^model\.query_position_embeddings\.", "query_embedding."),
    (r"^model\.decoder\.layernorm\.", "decoder.post_norm."),
    (r"^model\.", ""),
    (r"\.self_attn_layer_norm\.", ".norms.0."),
    (r"\.encoder_attn_layer_norm\.", ".norms.1."),
    (r"^(encoder\..*)\.final_layer_norm\.", r"\1.norms.1."),
    (r"\.final_layer_norm\.", ".norms.2."),
    (r"\.self_attn\.", ".self_attn.attn."),
    (r"\.encoder_attn\.", ".cross_attn.attn."),
    (r"\.fc1\.", ".ffn.layers.0.0."),
    (r"\.fc2\.", ".ffn.layers.1."),
    (r"^class_labels_classifier\.", "bbox_head.fc_cls."),
    (r"^bbox_predictor\.layers\.0\.", "bbox_head.reg_ffn.layers.0.0."),
    (r"^bbox_predictor\.layers\.1\.", "bbox_head.reg_ffn.layers.1."),
    (r"^bbox_predictor\.layers\.2\.", "bbox_head.fc_reg."),
)
RTMDET_NAMES = (
    (r"^neck\.reduce_layers\.0\.", "neck.reduce_layers.2."),
    (r"^neck\.reduce_layers\.1\.", "neck.top_down_layers.0.1."),
    (r"^neck\.top_down_blocks\.0\.", "neck.top_down_layers.0.0."),
    (r"^neck\.(top_down|bottom_up)_blocks\.", r"neck.\1_layers."),
    (r"^neck\.(downsample|out)(s|_convs)\.", r"neck.\1_layers."),
    (r"^bbox_head\.", "bbox_head.head_module."),
)
# SSD's two extra convolutions, and the layers of timm's and torchvision's VGG that they are made of.
VGG_CLASSIFIER = {
    "features.31": (("pre_logits.fc1", "classifier.0"), (4096, 512, 7, 7), (4, 1, 3, 3)),
    "features.33": (("pre_logits.fc2", "classifier.3"), (4096, 4096, 1, 1), (4, 4, 1, 1)),
}


def is_transformers_detr(state: State) -> bool:
    return {"model.query_position_embeddings.weight", "class_labels_classifier.weight"} <= state.keys()


def from_transformers_detr(state: State) -> State:
    renamed = _renamed(state, DETR_NAMES)
    for name in [name for name in renamed if ".q_proj." in name]:
        parts = [name.replace("q_proj", f"{letter}_proj") for letter in "qkv"]
        if renamed.keys() >= set(parts):
            renamed[name.replace("q_proj.", "in_proj_")] = torch.cat([renamed.pop(part) for part in parts])
    return renamed


def is_mmdet_rtmdet(state: State) -> bool:
    return "bbox_head.rtm_cls.0.weight" in state


def from_mmdet_rtmdet(state: State) -> State:
    return _renamed(state, RTMDET_NAMES)


def is_backbone(state: State) -> bool:
    return "features.0.weight" in state or {"conv1.weight", "layer1.0.conv1.weight"} <= state.keys()


def from_backbone(state: State) -> State:
    """As in the SSD paper, VGG's classifier becomes two more convolutions by keeping every few weights."""
    state = dict(state)
    for ours, (names, shape, steps) in VGG_CLASSIFIER.items():
        for name in names:
            weight, bias = state.pop(f"{name}.weight", None), state.pop(f"{name}.bias", None)
            if weight is not None and bias is not None and weight.numel() == torch.Size(shape).numel():
                kept = tuple(slice(None, None, step) for step in steps)
                state[f"{ours}.weight"], state[f"{ours}.bias"] = weight.reshape(shape)[kept], bias[kept[0]]
    return {f"backbone.{name}": value for name, value in state.items()}


def _renamed(state: State, table: Sequence[tuple[str, str]]) -> State:
    for pattern, replacement in table:
        state = {re.sub(pattern, replacement, name): value for name, value in state.items()}
    return state
