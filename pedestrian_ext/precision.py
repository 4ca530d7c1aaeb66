"""Number formats: the network may run in 16 bits, but geometry and losses never do."""

import torch
from torch import Tensor


def full_precision(like: Tensor) -> torch.autocast:
    """A context that suspends mixed precision on a tensor's device."""
    return torch.autocast(like.device.type, enabled=False)


def widened(x: Tensor) -> Tensor:
    """``x`` in at least float32."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def working_dtype(x: Tensor) -> torch.dtype:
    """The format in which a convolution of ``x`` would run."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def fastest_precision(device: str) -> str:
    """'bf16' where the hardware computes in it, 'fp16' on older GPUs, else 'fp32'."""
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # oneDNN also emulates bf16 on plain AVX-512, where it is slower than fp32.
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return "bf16" if device == "cpu" and native else "fp32"
