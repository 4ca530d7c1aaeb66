"""Times our deformable 3x3 convolution beside torchvision's on the CPU, forward and backward, in float32.

python benchmarks/deform.py
"""

import statistics
import time

import torch
from torchvision.ops import deform_conv2d

from pedestrian_ext.engine.machine import keep_freed_memory
from pedestrian_ext.models.layers.deform import deform_conv3x3


def torchvisions(
    x: torch.Tensor, offset: torch.Tensor, mask: torch.Tensor, weight: torch.Tensor
) -> torch.Tensor:
    return deform_conv2d(x, offset, weight, padding=1, mask=mask)


def main() -> None:
    keep_freed_memory()
    print("| Input | Ours, ms | torchvision, ms | Ratio |\n|---|---|---|---|")
    for batch, side in (2, 160), (8, 40), (8, 10):
        shapes = [(batch, channels, side, side) for channels in (64, 18, 9)] + [(64, 64, 3, 3)]
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        grad = torch.randn(shapes[0])
        seconds = {deform_conv3x3: [], torchvisions: []}
        for _ in range(4):
            for convolve, times in seconds.items():
                started = time.perf_counter()
                torch.autograd.grad(convolve(*inputs), inputs, grad)
                times.append(time.perf_counter() - started)
        ours, theirs = (1000 * statistics.median(times[1:]) for times in seconds.values())
        print(f"| {batch}x64x{side}x{side} | {ours:.1f} | {theirs:.0f} | {theirs / ours:.0f}x |")


if __name__ == "__main__":
    main()
