"""A model's ``candidates`` as an ONNX graph of standard operators."""

import io
import logging
import warnings
from collections.abc import Sequence
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pedestrian_ext.inference.folding import folded, with_halves_apart
from pedestrian_ext.inference.libraries import library
from pedestrian_ext.inference.network import Card
from pedestrian_ext.inference.runtimes import INPUT, KEY, OUTPUTS, THRESHOLD, card_text
from pedestrian_ext.inference.sparse import SparseCandidates, has_plain_box_branches
from pedestrian_ext.models.heads.crowd import CrowdHead
from pedestrian_ext.models.heads.task_aligned import TaskAlignedHead

OPSET = 17
# Tracing keeps the branch that it takes. At this width and height no level is a whole number of attention
# windows, so it takes the one that pads and masks, which is right at every size.
TRACED_SIZE = (352, 224)


def portable_graph(model: nn.Module, classes: int, size: Sequence[int] | None) -> Any:
    """The ``onnx.ModelProto``. Its batch is dynamic, and so are its width and height without a ``size``."""
    width, height = size or TRACED_SIZE
    axes = {name: {0: "batch"} for name in (INPUT, *_outputs(model))}
    if size is None:
        axes = {name: {0: "batch", 1: "candidates"} for name in _outputs(model)}
        axes[INPUT] = {0: "batch", 2: "height", 3: "width"}
    graph = _trace(_Dense(folded(model)), {INPUT: torch.zeros(2, 3, height, width)}, axes)
    # ONNX Runtime would fold the constants for itself, but a quantiser must see weights as weights.
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    graph = library("onnxscript.optimizer").optimize(graph, num_iterations=1)
    for output, length in zip(graph.graph.output, (4, classes, 1), strict=False):
        output.type.tensor_type.shape.dim[2].dim_value = length
    return graph


def fastest_graph(model: nn.Module) -> Any:
    """A graph of any size for ONNX Runtime alone, which takes the threshold too where that saves work."""
    model = with_halves_apart(folded(model))
    inputs = {INPUT: torch.zeros(1, 3, *TRACED_SIZE[::-1])}
    if has_plain_box_branches(model):
        axes = {INPUT: {2: "height", 3: "width"}} | {name: {0: "candidates"} for name in _outputs(model)}
        return _trace(SparseCandidates(model), inputs | {THRESHOLD: torch.tensor(0.0)}, axes)
    axes = {name: {0: "batch", 1: "candidates"} for name in _outputs(model)}
    return _trace(_Dense(model), inputs, axes | {INPUT: {0: "batch", 2: "height", 3: "width"}})


def with_card(graph: Any, card: Card) -> bytes:
    """The content of an .onnx file."""
    library("onnx").helper.set_model_props(graph, {KEY: card_text(card)})
    return graph.SerializeToString()


def _outputs(model: nn.Module) -> list[str]:
    return OUTPUTS if any(isinstance(module, CrowdHead) for module in model.modules()) else OUTPUTS[:2]


def _trace(module: nn.Module, inputs: dict[str, Tensor], axes: dict[str, dict[int, str]]) -> Any:
    onnx, file = library("onnx"), io.BytesIO()
    # This exporter needs seconds, where the one built on torch.export has to reason about every size. It
    # warns of values that it treats as constants; the check that follows finds any that matter.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _WithPlainerCalls(module).eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=[name for name in OUTPUTS if name in axes],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


class _Dense(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        for module in model.modules():
            if isinstance(module, TaskAlignedHead):
                module.grid = MethodType(_traceable_grid, module)  # type: ignore[method-assign]

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.model.candidates(images)


class _WithPlainerCalls(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with _PlainerCalls():
            return self.inner(*inputs)


def _traceable_grid(head: TaskAlignedHead, levels: Sequence[Tensor]) -> SimpleNamespace:
    """The centres and strides of ``Grid``, whose own would enter the graph as constants of one size."""
    centres, strides = [], []
    for x, stride in zip(levels, head.head_module.featmap_strides, strict=True):
        ys, xs = torch.meshgrid(
            [(torch.arange(n).float() + 0.5) * stride for n in x.shape[2:]], indexing="ij"
        )
        centres.append(torch.stack([xs, ys], 2).reshape(-1, 2))
        strides.append(torch.full_like(xs, stride).reshape(-1, 1))
    return SimpleNamespace(centres=torch.cat(centres), strides=torch.cat(strides))


class _PlainerCalls(TorchFunctionMode):
    """Spells out the calls that the exporter lacks, or gets wrong when sizes are dynamic."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-2, -1)
        if getattr(func, "__name__", "") in ("__floordiv__", "floor_divide"):  # It would round towards zero.
            return torch.div(*args, rounding_mode="floor")
        if func in (Tensor.unflatten, torch.unflatten):
            x, axis, sizes = args
            return x.reshape(*x.shape[: axis % x.dim()], *sizes, *x.shape[axis % x.dim() + 1 :])
        return func(*args, **(kwargs or {}))
