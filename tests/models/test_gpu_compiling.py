"""Triton's compiler is stricter than its interpreter, and needs no GPU. The other tests have the interpreter
switched on, so this file runs itself in a new process."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from pedestrian_ext.models.layers import gpu_kernels, norm
from pedestrian_ext.models.layers.deform import deform_conv3x3


def compile_in_place_of_running(capability):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    def compile_only(kernel, *arguments, grid, warmup):
        assert launch(kernel, *arguments, grid=grid, warmup=True).asm["cubin"]
        print(kernel.__name__)

    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    driver.set_active(card)
    launch, JITFunction.run = JITFunction.run, compile_only
    gpu_kernels.serve, norm.can_fuse = lambda _: True, lambda *_: False


def use_every_kernel():
    x = torch.randn(2, 16, 8, 8).to(torch.bfloat16, memory_format=torch.channels_last).requires_grad_()
    for activation in nn.SiLU(), nn.ReLU():
        norm.normalised(x, nn.BatchNorm2d(16), activation).sum().backward()
    with torch.autocast("cpu", torch.bfloat16):
        out = deform_conv3x3(x, torch.randn(2, 18, 8, 8), torch.rand(2, 9, 8, 8), torch.randn(16, 16, 3, 3))
    out.sum().backward()
    images = torch.zeros(2, 8, 8, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    gpu_kernels.load("colour").recolour(images, torch.zeros(2, 256, 3, dtype=torch.uint8))
    gpu_kernels.load("trial").run(x.device)


def test_the_kernels_compile_for_the_oldest_card_that_they_serve(tmp_path):
    pytest.importorskip("triton")
    root = str(Path(__file__).parents[2])
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path), "PYTHONPATH": root}
    done = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = set(done.stdout.split())
    assert compiled == {"_moments", "_settle", "_normalise", "_pass_back", "_read", "_recolour", "_mark"}


if __name__ == "__main__":
    compile_in_place_of_running(10 * gpu_kernels.OLDEST[0] + gpu_kernels.OLDEST[1])
    use_every_kernel()
