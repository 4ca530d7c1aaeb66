"""Puts a file's weights into a model: those that fit, to train from, or all, to use it as it is."""

import re
from collections.abc import Collection, Iterator, Sequence

from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.weights.class_rows import (
    Matches,
    classes_in,
    in_words,
    layout_of,
    match_classes,
    with_rows,
)
from pedestrian_ext.weights.levels import on_levels, strides_of
from pedestrian_ext.weights.opening import Weights

ENOUGH_TO_START_FROM = 0.1  # the share of a model's values below which load_from names the wrong file
WORTH_A_REMARK = 0.1  # the share of a file that is left out, beyond a classifier or a mask head
BOOKKEEPING = re.compile(r".*num_batches_tracked|data_preprocessor\..*|ema_.*|bbox_head\.head_module\.proj")


def load_what_fits(model: nn.Module, weights: Weights, classes: Sequence[str]) -> str:
    """Returns the start of a sentence that says how much that was."""
    state, matches = weights.state, match_classes(classes, classes_in(weights, classes))
    if strides := strides_of(model):
        state = on_levels(state, weights.meta.get("strides"), strides)
    fitting = _fitting(model, state, matches, len(classes))
    # A BatchNorm or a bias is of no use without the kernel that it followed.
    lost = {_layer(name) for name in model.state_dict() if name.endswith(".weight") and name not in fitting}
    kept = getattr(model, "kept_from_load", ())
    fitting = {name: fit for name, fit in fitting.items() if _layer(name) not in lost and name not in kept}

    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    percent = 100 * sum(fitting[name][1] for name in sizes.keys() & fitting.keys()) // sum(sizes.values())
    if percent < 100 * ENOUGH_TO_START_FROM:
        raise InputError(
            f"{weights.source} fits only {percent}% of this model. Set load_from to weights of its family."
        )
    _fill(model, fitting, weights.source)
    own = model.state_dict()
    names = [classes[index] for index in matches] if any(layout_of(name, own) for name in fitting) else []
    rows = f"with its rows for {in_words(names)}" if names else "with no class's row"
    remarks = "; ".join(_remarks(weights, state, fitting))
    source = f"{weights.source} ({remarks})" if remarks else weights.source
    return f"Loaded {percent}% of the model's parameters from {source}, {rows}"


def _remarks(weights: Weights, state: dict[str, Tensor], taken: Collection[str]) -> Iterator[str]:
    """A deeper model's file fills every layer, so the share of the model does not tell all."""
    sizes = {name: tensor.numel() for name, tensor in state.items() if not BOOKKEEPING.fullmatch(name)}
    left = sum(size for name, size in sizes.items() if name not in taken) / sum(sizes.values())
    if left >= WORTH_A_REMARK:
        yield f"{left:.0%} of that file is left out"
    if weights.other_activations:
        yield _activations(weights)


def _activations(weights: Weights) -> str:
    first, *others = weights.other_activations
    return f"its activation is not ours in {first}" + (f" and {len(others)} more layers" if others else "")


def load_whole(model: nn.Module, weights: Weights, classes: Sequence[str]) -> None:
    """The model must then be the file's, but for classes that it leaves out."""
    theirs = classes_in(weights, classes)
    matches = match_classes(classes, theirs)
    if not theirs and any(layout_of(name, weights.state) for name in weights.state):
        raise unnamed_classes(weights)
    if theirs and len(matches) < len(classes):
        raise InputError(
            f"{weights.source} detects {', '.join(theirs)}, but the data has {', '.join(classes)}. "
            "Set 'classes' to names that it has."
        )
    own, fitting = model.state_dict(), _fitting(model, weights.state, matches, len(classes))
    constants = dict(model.named_buffers()).keys() - own.keys()  # Some releases saved these too.
    unused = (own.keys() | weights.state.keys()) - fitting.keys() - constants
    if misfits := sorted(name for name in unused if not BOOKKEEPING.fullmatch(name)):
        of_run = "the resolved_config.py of the run that wrote it"
        remedy = of_run if weights.meta else weights.model_config or "its own model's config"
        raise InputError(
            f"{weights.source} does not fit this config's model: {len(misfits)} weights differ, such as "
            f"{misfits[0]}. Use {remedy}, or train from it with load_from."
        )
    if weights.other_activations:
        raise InputError(
            f"{weights.source} would detect wrongly here, since {_activations(weights)}. "
            "Train from it with load_from."
        )
    _fill(model, fitting, weights.source)


def unnamed_classes(weights: Weights) -> InputError:
    return InputError(
        f"{weights.source} names no classes. If it is a whole detector, set 'classes' to all of its classes, "
        "in order. If not, train from it with load_from."
    )


def _fitting(
    model: nn.Module, state: dict[str, Tensor], matches: Matches, classes: int
) -> dict[str, tuple[Tensor, int]]:
    """For each of the model's tensors that ``state`` can fill: the result, and how many values it took."""
    own, fitting = model.state_dict(), {}
    for name in own.keys() & state.keys():
        layout = layout_of(name, own)
        if layout is None and state[name].shape == own[name].shape:
            fitting[name] = state[name], own[name].numel()
        elif layout and layout == layout_of(name, state):
            # An R-CNN may move every class's box alike.
            shared = layout.width > 1 and len(own[name]) < classes * layout.width
            if fit := with_rows(own[name], state[name], layout, {0: 0} if shared else matches, classes):
                fitting[name] = fit
    return fitting


def _fill(model: nn.Module, fitting: dict[str, tuple[Tensor, int]], source: str) -> None:
    tensors = {name: tensor for name, (tensor, _) in fitting.items()}
    if broken := sorted(name for name, tensor in tensors.items() if not tensor.isfinite().all()):
        raise InputError(
            f"{source} has values that are not finite, in {broken[0]}. Use an earlier checkpoint."
        )
    model.load_state_dict(tensors, strict=False)


def _layer(name: str) -> str:
    return re.sub(r"(\.conv|\.bn)?\.\w+$", "", name)
