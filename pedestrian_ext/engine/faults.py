"""Turns the ways in which a config or a machine fails a run into messages that name the cause."""

import errno
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pedestrian_ext.engine.optimiser import batches_per_step
from pedestrian_ext.errors import InputError

RESUME = "The last whole epoch is kept; add --resume to continue from it."
NO_MEMORY = ("can't allocate memory", "not enough memory", "could not create a primitive", "bad_alloc")
NOT_THE_USERS = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib")},
    str(Path(__file__).parents[1]),
    "<",
)


@contextmanager
def blamed_on(what: str) -> Iterator[None]:
    """For work that a config directs. It may run the user's own code, so it can fail in any way."""
    try:
        yield
    except InputError:
        raise
    except Exception as failure:
        error = failure.__cause__ or failure
        if isinstance(error, SyntaxError):
            raise InputError(
                f"{what}: {error.msg}, at line {error.lineno}: {(error.text or '').strip()}"
            ) from error
        frames = traceback.extract_tb(error.__traceback__)
        own = [f for f in frames if not f.filename.startswith(NOT_THE_USERS)]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise InputError(f"{what}: {type(error).__name__}: {error}{where}") from error


@contextmanager
def explained(batch_size: int, processes: int, nominal_batch_size: int | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(f"The disk is full ({error.strerror}). Free some space. {RESUME}") from error
    except (RuntimeError, MemoryError) as error:
        if "DataLoader worker" in str(error):
            cause = str(error).strip().splitlines()[-1]
            raise InputError(
                f"A loader worker died: {cause} If memory ran out, lower num_workers. {RESUME}"
            ) from error
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or any(s in str(error) for s in NO_MEMORY):
            raise InputError(
                f"Out of memory. {_smaller_batch(batch_size, processes, nominal_batch_size)}"
            ) from error
        raise


def _smaller_batch(batch_size: int, processes: int, nominal: int | None) -> str:
    if batch_size == 1:
        return "The batch is already a single image, so lower img_size."
    if nominal is None:
        return f"Try batch_size={batch_size // 2}."

    def step(size: int) -> int:
        return size * processes * batches_per_step(size * processes, nominal)

    smaller = range(batch_size // 2, 0, -1)
    if size := next((size for size in smaller if step(size) == step(batch_size)), None):
        return f"Try batch_size={size} with --resume. That keeps the recipe's {step(size)} images per step."
    size = min(smaller, key=lambda size: abs(step(size) - nominal))
    return (
        f"Try batch_size={size} in a new run. A step then sums {step(size)} images, of a nominal {nominal}."
    )
