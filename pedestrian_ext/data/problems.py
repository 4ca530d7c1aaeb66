"""Faults found in a dataset that still let the rest of it be read."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pedestrian_ext.errors import InputError

SHOWN = 5


class Problem(NamedTuple):
    kind: str
    message: str  # names the file, the line or record, and the remedy
    blocks: bool = True  # whether training refuses the data
    label: str = ""  # the class of the faulty box: a fault in a class that is left out harms nothing


def refuse(problems: Sequence[Problem]) -> None:
    """Raises one error for all of the problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0].message)
    if problems:
        lines = "".join(f"\n  {problem.message}" for problem in problems[:SHOWN])
        raise InputError(f"{len(problems)} problems in the data; `pedext data --json` lists them all:{lines}")


def summarise(problems: Sequence[Problem]) -> list[str]:
    """One line for each kind of problem: its first case and how many more there are."""
    first = {problem.kind: problem.message for problem in reversed(problems)}
    counts = Counter(problem.kind for problem in problems)
    return [first[kind] + (f" ({n - 1} more like it.)" if n > 1 else "") for kind, n in counts.items()]
