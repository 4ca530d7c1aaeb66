"""Puts a file's weights into a model: those that fit, to train from, or all, to use it as it is."""

import re
from collections.abc import Sequence

from torch import Tensor, nn

from pedestrian_ext.errors import InputError
from pedestrian_ext.weights.class_rows import Matches, classes_in, layout_of, match_classes, with_rows
from pedestrian_ext.weights.levels import on_levels, strides_of
from pedestrian_ext.weights.opening import Weights

ENOUGH_TO_START_FROM = 0.1  # the share of a model's values below which load_from names the wrong file
BOOKKEEPING = re.compile(r".*num_batches_tracked|data_preprocessor\..*|ema_.*")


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
    model.load_state_dict({name: tensor for name, (tensor, _) in fitting.items()}, strict=False)
    own = model.state_dict()
    names = [classes[index] for index in matches] if any(layout_of(name, own) for name in fitting) else []
    rows = f"with its rows for {', '.join(names)}" if names else "with no class's row"
    return f"Loaded {percent}% of the model's parameters from {weights.source}, {rows}"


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
        remedy = (
            "the resolved_config.py of the run that wrote it" if weights.meta else "its own model's config"
        )
        raise InputError(
            f"{weights.source} does not fit this config's model: {len(misfits)} weights differ, such as "
            f"{misfits[0]}. Use {remedy}, or train from it with load_from."
        )
    model.load_state_dict({name: tensor for name, (tensor, _) in fitting.items()}, strict=False)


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


def _layer(name: str) -> str:
    return re.sub(r"(\.conv|\.bn)?\.\w+$", "", name)
