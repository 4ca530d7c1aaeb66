"""RT-DETR's decoder: the best tokens become queries, whose boxes each layer refines.

Boxes are centre and size from 0 to 1, and never in 16 bits.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttention,
    multi_scale_deformable_attn_pytorch,
)
from mmdet.models.layers import MLP, DetrTransformerDecoderLayer, inverse_sigmoid
from mmengine.model import bias_init_with_prob
from mmyolo.registry import MODELS
from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.assigner import Targets
from pedestrian_ext.models.layers.conv import Conv
from pedestrian_ext.models.rt_detr.denoising import Denoiser, Pairs, hidden_from
from pedestrian_ext.models.rt_detr.encoder import FEED_FORWARD, HEADS, WIDTH, attention_cfg
from pedestrian_ext.precision import full_precision, widened

LEVELS = 3
Shapes = Sequence[Sequence[int]]  # each level's height and width


class Guesses(NamedTuple):
    logits: Tensor  # (stages, batch, queries, classes)
    boxes: Tensor  # (stages, batch, queries, 4)


class Decoded(NamedTuple):
    free: Guesses  # Its first stage is the chosen tokens, and each layer gives another.
    noisy: Guesses
    noisy_pairs: Pairs | None


class BoxAttention(MultiScaleDeformableAttention):
    """mmcv's deformable attention around boxes, without the compiled op that it would ask for on a GPU."""

    def forward(
        self, query: Tensor, value: Tensor, query_pos: Tensor, boxes: Tensor, shapes: Shapes, **_: Any
    ) -> Tensor:
        placed, points = query + query_pos, (self.num_heads, self.num_levels, self.num_points)
        offsets = widened(self.sampling_offsets(placed)).unflatten(2, (*points, 2))
        shares = widened(self.attention_weights(placed)).unflatten(2, (self.num_heads, -1)).softmax(-1)
        value = self.value_proj(value).unflatten(2, (self.num_heads, -1))
        with full_precision(query):
            centres, sizes = boxes[:, :, None, None, None].chunk(2, -1)
            places = centres + offsets * (sizes / (2 * self.num_points))
            read = multi_scale_deformable_attn_pytorch(widened(value), shapes, places, shares)
        return query + self.output_proj(read)


def decoder_layer() -> nn.Module:
    attention = attention_cfg()
    layer = DetrTransformerDecoderLayer(
        attention, attention, {"embed_dims": WIDTH, "feedforward_channels": FEED_FORWARD}
    )
    layer.cross_attn = BoxAttention(WIDTH, HEADS, LEVELS, dropout=0.0, batch_first=True)
    return layer


def anchors(shapes: Shapes, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each token's box as logits, (tokens, 4), and whether it is clear of the edge, (tokens, 1)."""
    levels = []
    for level, (height, width) in enumerate(shapes):
        axes = ((torch.arange(side, device=device) + 0.5) / side for side in (height, width))
        centres = torch.cartesian_prod(*axes).flip(1)
        levels.append(torch.cat([centres, torch.full_like(centres, 0.05 * 2**level)], 1))
    boxes = torch.cat(levels)
    clear = ((boxes > 0.01) & (boxes < 0.99)).all(1, keepdim=True)
    return boxes.logit().where(clear, torch.inf), clear


@MODELS.register_module()
class RTDETRDecoder(nn.Module):
    """An input with fewer tokens than ``num_queries`` has one query for each token."""

    def __init__(
        self, num_classes: int, num_queries: int = 300, num_layers: int = 6, num_denoising: int = 100
    ) -> None:
        super().__init__()
        if min(num_queries, num_layers, num_denoising) < 1:
            raise InputError("model.decoder needs num_queries, num_layers and num_denoising of at least 1.")
        self.num_queries = num_queries
        self.project = nn.ModuleList(Conv(WIDTH, WIDTH, 1, linear=True) for _ in range(LEVELS))
        self.token_output = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))
        self.denoiser = Denoiser(num_classes, WIDTH, num_denoising)
        self.position = MLP(4, 2 * WIDTH, WIDTH, 2)
        self.layers = nn.ModuleList(decoder_layer() for _ in range(num_layers))
        # The first of each scores the tokens.
        self.class_heads = nn.ModuleList(nn.Linear(WIDTH, num_classes) for _ in range(num_layers + 1))
        self.box_heads = nn.ModuleList(MLP(WIDTH, WIDTH, 4, 3) for _ in range(num_layers + 1))
        self._start()

    def _start(self: Any) -> None:
        for classes, box in zip(self.class_heads, self.box_heads, strict=True):
            nn.init.constant_(classes.bias, bias_init_with_prob(0.01))
            nn.init.zeros_(box.layers[-1].weight)
            nn.init.zeros_(box.layers[-1].bias)
        for linear in self.token_output[0], *self.position.layers:
            nn.init.xavier_uniform_(linear.weight)

    def forward(self, levels: Sequence[Tensor], targets: Targets | None = None) -> Decoded:
        """``targets``, with xyxy boxes from 0 to 1, add the denoising queries."""
        shapes = [level.shape[2:] for level in levels]
        tokens = torch.cat([p(level).flatten(2).mT for p, level in zip(self.project, levels, strict=True)], 1)
        queries, first_logits, first_boxes = self._choose(tokens, shapes)
        queries, boxes, count, hidden, pairs = queries.detach(), first_boxes.detach(), 0, None, None
        if targets is not None:
            noisy = self.denoiser(targets, len(tokens))
            count, hidden, pairs = noisy.contents.shape[1], hidden_from(noisy, queries.shape[1]), noisy.pairs
            queries = torch.cat([noisy.contents.to(queries.dtype), queries], 1)
            boxes = torch.cat([noisy.box_logits.sigmoid(), boxes], 1)

        all_logits, all_boxes = [], []
        for layer, classes, box in zip(self.layers, self.class_heads[1:], self.box_heads[1:], strict=True):
            known = boxes.detach()
            queries = layer(
                queries, None, tokens, self.position(known), self_attn_mask=hidden, boxes=known, shapes=shapes
            )
            step = widened(box(queries))
            all_logits.append(widened(classes(queries)))
            # A layer's loss reaches the step of the layer before it, but no further back.
            all_boxes.append((inverse_sigmoid(boxes) + step).sigmoid())
            boxes = (inverse_sigmoid(known) + step).sigmoid()
        logits, boxes = torch.stack(all_logits), torch.stack(all_boxes)
        free = Guesses(
            torch.cat([first_logits[None], logits[:, :, count:]]),
            torch.cat([first_boxes[None], boxes[:, :, count:]]),
        )
        return Decoded(free, Guesses(logits[:, :, :count], boxes[:, :, :count]), pairs)

    def _choose(self, tokens: Tensor, shapes: Shapes) -> tuple[Tensor, Tensor, Tensor]:
        """The contents, class logits and boxes of the tokens that score highest."""
        starts, clear = anchors(shapes, tokens.device)
        contents = self.token_output(tokens * clear)
        with full_precision(tokens):  # In bf16, thousands of tokens would share a few dozen scores.
            scores = self.class_heads[0](widened(contents.detach())).amax(2)
            best = scores.topk(min(self.num_queries, len(starts))).indices
            contents = contents.take_along_dim(best[..., None], 1)
            logits = self.class_heads[0](widened(contents))
        return contents, logits, (starts[best] + self.box_heads[0](contents)).sigmoid()
