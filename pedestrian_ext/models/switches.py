"""Named switches, by which an ablation leaves parts out of a model's config."""

from collections.abc import Mapping
from typing import Any

from pedestrian_ext.errors import InputError, nearest


def apply_switches(cfg: Mapping, switches: Mapping[str, bool]) -> dict:
    """A copy of ``cfg`` without the parts that are switched off.

    A part is any nested dict with ``switch='name'``, or with several names of which one must be on. A dict
    that has only a ``switch`` and a ``value`` stands for that value.
    """
    used: set[str] = set()

    def is_on(part: Any) -> bool:
        if not isinstance(part, Mapping) or "switch" not in part:
            return True
        names = [part["switch"]] if isinstance(part["switch"], str) else part["switch"]
        for name in names:
            if name not in switches:
                raise InputError(f"A part has switch='{name}', which model.switches does not set.")
        used.update(names)
        return any(switches[name] for name in names)

    def copied(part: Any) -> Any:
        if isinstance(part, Mapping):
            if part.keys() == {"switch", "value"}:
                return copied(part["value"])
            return {key: copied(value) for key, value in part.items() if key != "switch" and is_on(value)}
        if isinstance(part, list | tuple):
            return type(part)(copied(item) for item in part if is_on(item))
        return part

    result = copied(cfg)
    for name, state in switches.items():
        if name not in used:
            raise InputError(f"No part of the model has the switch '{name}'. {nearest(name, used)}")
        if state not in (True, False):
            raise InputError(f"model.switches.{name} must be True or False, not {state!r}.")
    return result
