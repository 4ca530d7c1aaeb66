"""Renumbers per-level layers, so that each weight stays at its stride in a model with other levels."""

import re
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

COARSE_FIRST = re.compile(r"(neck\.(?:top_down|upsample)_layers\.)(\d+)(\..+)")
FINE_FIRST = re.compile(
    r"(neck\.(?:reduce|downsample|bottom_up|out)_layers\.|neck\.(?:lateral|narrow|mix)\."
    r"|bbox_head\.crowding\.|bbox_head\.head_module\.(?!blocks)\w+\.)(\d+)(\..+)"
)


def strides_of(model: nn.Module) -> list[int] | None:
    """The strides of a one-stage YOLO model's levels."""
    module = getattr(getattr(model, "bbox_head", None), "head_module", None)
    return list(getattr(module, "featmap_strides", ())) or None


def on_levels(
    state: dict[str, Tensor], theirs: Sequence[int] | None, ours: Sequence[int]
) -> dict[str, Tensor]:
    """A layer whose level we lack gets a number that no layer has."""
    if not (theirs := theirs or _usual_strides(state)):
        return state
    shifts = {
        FINE_FIRST: theirs[0].bit_length() - ours[0].bit_length(),
        COARSE_FIRST: ours[-1].bit_length() - theirs[-1].bit_length(),
    }

    def moved(name: str) -> str:
        for pattern, shift in shifts.items():
            if found := pattern.fullmatch(name):
                return f"{found[1]}{int(found[2]) + shift}{found[3]}"
        return name

    return {moved(name): value for name, value in state.items()}


def _usual_strides(state: Mapping[str, Tensor]) -> list[int]:
    """The levels end with the backbone's last stage, and stage n has stride 2 ** (n + 1)."""

    def numbers(pattern: str) -> set[int]:
        return {int(found[1]) for name in state if (found := re.match(pattern, name))}

    levels = len(numbers(r"bbox_head\.head_module\.(?!blocks)\w+\.(\d+)\."))
    last = max(numbers(r"backbone\.stage(\d+)\."), default=4)
    return [2 ** max(stage + 1, 0) for stage in range(last - levels + 1, last + 1)]
