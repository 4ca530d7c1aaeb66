"""What the processes of a distributed run must agree on."""

from collections.abc import Callable
from typing import Any

from mmengine.dist import broadcast_object_list, is_main_process

from pedestrian_ext.errors import InputError


def from_main[T](work: Callable[[], T]) -> T:
    """Runs ``work`` in the main process alone, and gives every process its result or its error.

    Only the main process touches the run's folder, so the other nodes need not see it.
    """
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome[0] = work()
        except (InputError, OSError) as error:
            outcome[0] = error
    broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
