"""What the text of an MMEngine config says, found without running it."""

import ast
import functools
import re
from typing import Any

from pedestrian_ext.shipped import assignments

UNKNOWN = ...  # a value that only running the text would give
FILE_NAME = re.compile(r"^[^=#\n]*\.py$", re.MULTILINE)


def stated_in(text: str | bytes) -> dict[str, Any]:
    """The top-level values, as nested dicts. Bases are not followed, and other text gives nothing."""
    try:
        return {name: _value(node) for name, node in assignments(ast.parse(text)).items()}
    except SyntaxError, ValueError, RecursionError:
        return {}


def stated_in_checkpoint(text: str) -> dict[str, Any]:
    """mmdet once saved the text of each base and then of the config itself, each under its file's name."""
    return functools.reduce(_merged, map(stated_in, FILE_NAME.split(text)))


def _merged(base: Any, heir: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(heir, dict)) or heir.get("_delete_"):
        return heir
    return base | {key: _merged(base.get(key), value) for key, value in heir.items()}


def _value(node: Any) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict" and not node.args:
        pairs = [(keyword.arg, keyword.value) for keyword in node.keywords]
    elif isinstance(node, ast.Dict):
        pairs = [
            (getattr(key, "value", None), value) for key, value in zip(node.keys, node.values, strict=True)
        ]
    else:
        try:
            return ast.literal_eval(node)
        except ValueError, TypeError:
            return UNKNOWN
    return (
        {key: _value(value) for key, value in pairs} if all(isinstance(k, str) for k, _ in pairs) else UNKNOWN
    )
