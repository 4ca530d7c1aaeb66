"""What the loops share. NumPy has no bfloat16, so an array of uint16 stands for its bits."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload
from numpy import float32 as f32
from numpy.typing import NDArray

_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "nsz"}, "error_model": "numpy", "cache": True}
compiled = njit(**_OPTIONS)
inlined = njit(**_OPTIONS, forceinline=True)
# Lets a loop add up in any order, which it needs to vectorise a sum.
summing = njit(**_OPTIONS | {"fastmath": _OPTIONS["fastmath"] | {"reassoc"}})
parallel = njit(**_OPTIONS, parallel=True, nogil=True)


def load(line: NDArray, at: int) -> Any:
    """One value as a float. The two overloads below choose the code by the array's type."""


def store(line: NDArray, at: int, value: Any) -> None:
    """Rounds a float to the nearest value of the array's type."""


@overload(load, jit_options={"forceinline": True})
def _load_for(line, at):  # type: ignore[no-untyped-def]
    if line.dtype != types.uint16:
        return lambda line, at: line[at]
    return lambda line, at: np.uint32(line[at] << 16).view(f32)


@overload(store, jit_options={"forceinline": True})
def _store_for(line, at, value):  # type: ignore[no-untyped-def]
    def whole(line, at, value):  # type: ignore[no-untyped-def]
        line[at] = value

    def halved(line, at, value):  # type: ignore[no-untyped-def]
        bits = f32(value).view(np.uint32)
        line[at] = np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16

    return whole if line.dtype != types.uint16 else halved


@inlined
def exp(z: f32) -> f32:
    """Right to about 1e-6 of its value. A call of NumPy's would keep the loop from being vectorised."""
    power = min(max(z * f32(1.442695041), f32(-100)), f32(100))  # of 2
    whole = np.rint(power)
    t = power - whole
    series = f32(0.009676032) + t * f32(0.001339086)
    series = f32(0.240221074) + t * (f32(0.055503571) + t * series)
    series = f32(1.000000075) + t * (f32(0.693147188) + t * series)
    return series * np.int32((np.int32(whole) + 127) << 23).view(f32)
