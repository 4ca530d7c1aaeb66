"""The error that users can put right."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the file or setting and the remedy; commands print it alone."""


def nearest(word: str, known: Iterable[str], listed: bool = True) -> str:
    """A sentence that offers the known name closest to ``word``, or lists them if none is close."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Known: {', '.join(names)}." if listed else "Check its spelling."
