"""The smallest kernel, to find out whether Triton works on this machine."""

import torch
import triton
import triton.language as tl


@triton.jit
def _mark(flag: tl.tensor) -> None:
    tl.store(flag, 1)


def run(device: torch.device) -> None:
    _mark[(1,)](torch.zeros(1, device=device))
