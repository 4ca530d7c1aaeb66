"""Decides whether a training run replays its network from CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from pedestrian_ext.engine.console import say
from pedestrian_ext.models.detector import PedestrianYOLO
from pedestrian_ext.models.layout import is_known
from pedestrian_ext.models.recording import CudaGraphs, Recording

# A graph keeps its memory, and an epoch's smaller last batch and the scoring need their own beside it.
SHARE_OF_MEMORY = 0.4


def can_be_recorded(model: nn.Module) -> bool:
    """A replay runs no Python, so it would skip a hook and repeat whatever a user's block once chose."""
    plain = (is_known(m) and not (m._forward_hooks or m._forward_pre_hooks) for m in model.modules())
    return type(model) is PedestrianYOLO and all(plain)


@contextmanager
def recorded(model: nn.Module, shape: tuple[int, ...], dtype: torch.dtype, wanted: bool) -> Iterator[None]:
    """Enter before the loader starts: memory that its thread pinned meanwhile would spoil a recording."""
    if not (wanted and can_be_recorded(model) and next(model.parameters()).is_cuda):
        yield
        return
    sample = torch.rand(shape, device="cuda").to(dtype, memory_format=torch.channels_last)
    try:
        model.recording = Recording(model.train(), sample, CudaGraphs())
    except RuntimeError as error:
        say(f"Note: training without CUDA graphs, which is slower: {str(error).splitlines()[0]}")
    torch.cuda.empty_cache()
    if torch.cuda.memory_reserved() > SHARE_OF_MEMORY * torch.cuda.mem_get_info()[1]:
        model.recording = None  # A step this large keeps the GPU busy anyway.
    try:
        yield
    finally:
        model.recording = None
