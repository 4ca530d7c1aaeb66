"""Fits a run to the machine that it is on."""

import ctypes
import os
import platform
from pathlib import Path

import torch
from mmengine.model import BaseModel

from pedestrian_ext.cores import allowed_cores
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.latency import latency_ms
from pedestrian_ext.precision import fastest_precision

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device(wanted: str | None) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "device is 'cuda', but PyTorch finds no GPU. Check the driver, or leave device unset."
        )
    return wanted or ("cuda" if torch.cuda.is_available() else "cpu")


def choose_precision(wanted: str | None, device: str) -> str:
    return wanted or fastest_precision(device)


def usable_cores() -> int:
    """Not every Slurm binds a task to the cores that it was allocated."""
    allowed = len(allowed_cores())
    return min(allowed, int(os.environ.get("SLURM_CPUS_PER_TASK") or allowed))


def choose_workers(wanted: int | None, device: str) -> int:
    """On a CPU the network needs nearly every core. A GPU needs the cores to feed it."""
    if wanted is not None:
        return wanted
    cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # Slurm's count is per task already.
    return max(min(cores - 1, 8), 1) if device == "cuda" else min(cores // 8, 4)


def keep_freed_memory() -> None:
    """Stops glibc from handing large tensors back to the kernel, only to fault them in at the next step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # What reading the annotations freed is not needed again.
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)


def measure_latency(model: BaseModel, img_size: int, device: str) -> dict[str, object]:
    """A latency, with all that must agree for two of them to be compared."""
    hardware = describe_hardware(device)
    threads = "1 thread" if hardware["threads"] == 1 else f"{hardware['threads']} threads"
    name = hardware["gpu"] or f"{hardware['cpu']}, {threads}"
    return {"ms": latency_ms(model, img_size), "machine": f"{name}, torch {torch.__version__}"}


def describe_hardware(device: str) -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "system": platform.platform(),
        "cpu": names[0] if names else platform.processor(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
    }
