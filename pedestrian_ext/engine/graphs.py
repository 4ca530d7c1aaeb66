"""Decides whether a training run replays its network from CUDA graphs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeGuard

import torch
from torch import nn

from pedestrian_ext.engine.console import say
from pedestrian_ext.models.detector import PedestrianYOLO
from pedestrian_ext.models.layers import gpu_kernels
from pedestrian_ext.models.layers.dyhead import DeformBranch
from pedestrian_ext.models.layers.norm import has_hooks
from pedestrian_ext.models.recording import CudaGraphs, Recording

# A graph keeps its memory, and an epoch's smaller last batch and the scoring need their own beside it.
SHARE_OF_MEMORY = 0.4


def can_be_recorded(model: nn.Module) -> TypeGuard[PedestrianYOLO]:
    """A replay runs no Python, so it would skip a hook and repeat whatever a foreign block once chose.

    Without our kernels, the deformable convolution is torchvision's, and some of its releases launch that on
    a stream that is not recorded.
    """

    def is_plain(module: nn.Module) -> bool:
        known = type(module).__module__.partition(".")[0] in ("pedestrian_ext", "torch")
        unrecorded = isinstance(module, DeformBranch) and not gpu_kernels.serve(module.weight)
        return known and not (unrecorded or has_hooks(module))

    return isinstance(model, PedestrianYOLO) and all(map(is_plain, model.modules()))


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
        cause = error.__context__ or error  # Ending a spoilt recording raises an error of its own.
        say("Note: training without CUDA graphs, which is slower: " + str(cause).partition("\n")[0])
    else:
        torch.cuda.empty_cache()
        if torch.cuda.memory_reserved() > SHARE_OF_MEMORY * torch.cuda.mem_get_info()[1]:
            model.recording = None  # A step this large keeps the GPU busy anyway.
    try:
        yield
    finally:
        model.recording = None
