"""Turns the ways in which a machine fails a run into messages that name the cause and the remedy."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pedestrian_ext.errors import InputError

RESUME = "The last whole epoch is kept; add --resume to continue from it."
NO_MEMORY = ("can't allocate memory", "not enough memory", "could not create a primitive", "bad_alloc")


@contextmanager
def explained(batch_size: int, nominal_batch_size: int | None) -> Iterator[None]:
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
            raise InputError(f"Out of memory. {_smaller_batch(batch_size, nominal_batch_size)}") from error
        raise


def _smaller_batch(batch_size: int, nominal: int | None) -> str:
    if batch_size == 1:
        return "The batch is already a single image, so lower img_size."
    if nominal is None:
        return f"Try batch_size={batch_size // 2}."
    size = max(size for size in range(1, batch_size // 2 + 1) if nominal % size == 0)
    return (
        f"Try batch_size={size}, with --resume if an epoch has finished. That keeps the recipe, since "
        f"gradients are summed over {nominal} images."
    )
