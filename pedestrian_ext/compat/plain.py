"""MMEngine's configs and checkpoints as plain nested values, which PyTorch's safe loading accepts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor


def plain(value: Any) -> Any:
    """A copy made only of CPU tensors and built-in values. Any other object becomes its text."""
    if isinstance(value, Tensor):
        return value.detach().cpu().contiguous()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item) for item in value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if value is None or type(value) in (bool, int, float, str) else str(value)


def nested_dicts(value: Any, path: str) -> Iterator[tuple[str, dict]]:
    """Every dict in a config value, outermost first, with its dotted key."""
    if isinstance(value, dict):
        yield path, value
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from nested_dicts(item, f"{path}.{key}")


def with_a_class[T](model: T) -> T:
    """One class stands in wherever no dataset has given the count."""
    for _, part in nested_dicts(model, ""):
        if part.get("num_classes", 1) is None:
            part["num_classes"] = 1
    return model


def value_at(nested: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    for step in key.split("."):
        nested = nested.get(step) if isinstance(nested, Mapping) else None
    return nested


def set_value(nested: Any, key: str, value: Any) -> None:
    *parents, name = key.split(".")
    for step in parents:
        if step not in nested:
            nested[step] = {}
        nested = nested[step]
    nested[name] = value
