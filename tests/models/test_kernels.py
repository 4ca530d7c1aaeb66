"""Where Numba's loops may run, and that they keep to their arrays. Each test has a process of its own."""

import os
import subprocess
import sys


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_inference_never_loads_numba():
    run("""
import sys, torch
from pedestrian_ext.models import RFAConv
from pedestrian_ext.models.layers.dyhead import DyHeadBlock
with torch.no_grad():
    x = torch.randn(2, 16, 8, 8).contiguous(memory_format=torch.channels_last)
    DyHeadBlock(16).eval()([x, RFAConv(16, stride=2).eval()(x)])
assert "numba" not in sys.modules
""")


def test_the_loops_stay_within_their_arrays():
    """As plain Python, an index past the end raises an error."""
    code = """
import operator, torch
from pedestrian_ext.models import RFAConv
from pedestrian_ext.models.layers.deform import deform_conv3x3
from pedestrian_ext.models.layers import kernels
torch.manual_seed(0)
for name in "rfa", "deform", "norm":
    loops = kernels.loops(name)
    loops.load, loops.store = operator.getitem, operator.setitem
for stride in 1, 2:
    x = torch.randn(2, 2, 5, 4, requires_grad=True)
    out = RFAConv(2, stride=stride)(x)
    offset, mask = (3 * torch.randn(2, 18, *out.shape[2:])).round(), torch.rand(2, 9, *out.shape[2:])
    (out + deform_conv3x3(x, offset, mask, torch.randn(2, 2, 3, 3), stride)).sum().backward()
    assert x.grad.isfinite().all()
"""
    run(code, NUMBA_DISABLE_JIT="1")
