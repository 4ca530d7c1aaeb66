"""Text files as lines, numbers and JSON, with errors that name the place."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pedestrian_ext.errors import InputError

_SEPARATORS = re.compile(r"\s*[,;]\s*|\s+")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Restore it.") from None


def lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place for messages."""
    prefix = f"{path}, line "
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield f"{prefix}{number}", line


def number_rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Each line's numbers, which spaces, commas or semicolons separate."""
    for where, line in lines(path):
        line = line.replace('"', "")
        if "," not in line and ";" not in line:
            yield where, numbers(line.split(), where)
        elif "," in line and re.search(r";|\d\s+[-\d]", line):
            raise InputError(f"{where}: '{line[:60]}' mixes separators. Write decimals with a point.")
        elif line := line.rstrip(",; \t"):  # Spreadsheets pad short rows with empty cells.
            yield where, numbers(_SEPARATORS.split(line), where)


def numbers(fields: Sequence[Any], where: str) -> list[float]:
    try:
        values = list(map(float, fields))
        if math.isfinite(sum(values)):
            return values
    except TypeError, ValueError, OverflowError:
        pass  # The slower search below finds the value to name.
    culprit = next((field for field in fields if not _is_finite(field)), fields)
    raise InputError(f"{where}: expected a finite number, found {repr(culprit)[:60]}. Correct or remove it.")


def _is_finite(field: Any) -> bool:
    try:
        return math.isfinite(float(field))
    except TypeError, ValueError, OverflowError:
        return False


def whole(value: Any, where: str, what: str) -> int:
    [number] = numbers([value], f"{where}, {what}")
    if not number.is_integer() or abs(number) > 2**53:
        raise InputError(f"{where}: the {what} must be a whole number, not {value}. Correct it.")
    return int(number)


def flag(value: Any, where: str) -> bool:
    if not value:
        return False
    word = str(value).strip().lower()
    if word in ("true", "yes", "false", "no"):
        return word in ("true", "yes")
    return numbers([value], where)[0] != 0


def corners(xywh: Any, where: str) -> tuple[float, float, float, float]:
    if not isinstance(xywh, list) or len(xywh) != 4:
        raise InputError(f"{where}: a box must be [x, y, width, height], not {str(xywh)[:80]}. Correct it.")
    x, y, width, height = numbers(xywh, where)
    return x, y, x + width, y + height


def parse_json(text: str, where: str | Path) -> Any:
    remedy = "If the file was cut short, copy or export it again."
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{where}, line {error.lineno}" if isinstance(where, Path) else where
        raise InputError(f"{place}, column {error.colno}: not valid JSON ({error.msg}). {remedy}") from None
    except RecursionError, ValueError:
        raise InputError(f"{where}: the JSON nests too deeply or has an endless number. {remedy}") from None


def malformed(where: str, error: Exception, expected: str) -> InputError:
    """The error for a JSON record that could not be taken apart."""
    cause = f"{error} is missing" if isinstance(error, KeyError) else "a value has the wrong type"
    return InputError(f"{where}: {cause}. Expected {expected}.")
