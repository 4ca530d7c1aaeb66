"""A network's forward and backward passes as two CUDA graphs.

A small network's step is a thousand short kernels, and a GPU runs them faster than Python can launch them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pedestrian_ext.models.heads.grid import Grid

WARM_UP = 3  # passes, in which cuDNN chooses its kernels
Replay = Callable[[], None]


class CudaGraphs:
    """Records functions into graphs that share their memory."""

    def __init__(self) -> None:
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The default stream cannot be recorded, and autograd ties a parameter to the stream that used it."""
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.synchronize()

    def record(self, function: Callable[[], None]) -> Replay:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, self.stream):
            function()
        return graph.replay


class Recording:
    """Stands in for ``model.raw`` in training, for batches shaped like ``sample``.

    The backward pass adds to the parameters' gradients where they lie, so those must be zeroed and never
    freed. ``torch.cuda.make_graphed_callables`` hands out its own buffers instead, which autograd may adopt
    as the gradients, and then a sum over batches is wrong.
    """

    grid: Grid
    outputs: tuple[Tensor, ...]

    def __init__(self, model: Any, sample: Tensor, graphs: CudaGraphs) -> None:
        self.model, self.images = model, sample.clone()
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        with _undone(model), graphs.aside():
            self._forward()
            self.gradients = [torch.randn_like(output) / 1000 for output in self.outputs]
            for _ in range(WARM_UP):
                model.zero_grad(set_to_none=False)
                self._forward()
                self._backward()
            expected = self._result()
            self.replay_forward, self.replay_backward = (
                graphs.record(self._forward),
                graphs.record(self._backward),
            )
            self.outputs = tuple(output.detach() for output in self.outputs)
            model.zero_grad(set_to_none=False)
            self.replay_forward()
            self.replay_backward()
            # Kernels that add atomically differ a little from one pass to the next. A NaN fails too.
            pairs = zip(self._result(), expected, strict=True)
            if not all((found - right).norm() <= 0.05 * right.norm() for found, right in pairs):
                raise RuntimeError("the replay differs from the network")

    def fits(self, images: Tensor) -> bool:
        same = (images.shape, images.dtype) == (self.images.shape, self.images.dtype)
        return same and self.model.training and torch.is_grad_enabled()

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        self.images.copy_(images)
        return _Replayed.apply(self, self.parameters[0])

    def _forward(self) -> None:
        self.outputs = ()  # Else the maps of the pass before would be kept through this one.
        # With autocast's cache, the graph would hold stale copies of the weights.
        dtype = self.images.dtype
        mixed = dtype != torch.float32
        with torch.autocast(self.images.device.type, dtype if mixed else None, mixed, cache_enabled=False):
            self.outputs, self.grid = self.model.raw(self.images)

    def _backward(self) -> None:
        """One kernel adds all the gradients if they have their parameters' layout."""
        found = torch.autograd.grad(self.outputs, self.parameters, self.gradients, materialize_grads=True)
        laid_out = [x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x for x in found]
        held: list[Any] = [parameter.grad for parameter in self.parameters]
        torch._foreach_add_(held, laid_out)

    def _result(self) -> list[Tensor]:
        gradients = torch.cat([parameter.grad.flatten() for parameter in self.parameters])
        return [gradients, *(output.detach().float().clone() for output in self.outputs)]


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Recording, _parameter: Tensor) -> tuple[Tensor, ...]:
        """The parameter only makes autograd call ``backward``."""
        ctx.recording = recording
        recording.replay_forward()
        return tuple(output.detach() for output in recording.outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None]:
        for held, gradient in zip(ctx.recording.gradients, gradients, strict=True):
            held.copy_(gradient)
        ctx.recording.replay_backward()
        return None, None


@contextmanager
def _undone(model: nn.Module) -> Iterator[None]:
    """The passes on a sample must leave no trace in the BatchNorm statistics or the gradients."""
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        model.zero_grad(set_to_none=False)
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)
