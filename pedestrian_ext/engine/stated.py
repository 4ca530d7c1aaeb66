"""Tells the settings that a user chose from those that a shipped config left behind."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config

from pedestrian_ext.compat.config_bases import inheritance_chain
from pedestrian_ext.compat.config_text import stated_in
from pedestrian_ext.shipped import shipped_files


def dotted(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """The innermost values of nested dicts, by their dotted keys."""
    if isinstance(value, dict) and "_delete_" not in value:
        for name, item in value.items():
            yield from dotted(item, f"{key}.{name}".lstrip("."))
    else:
        yield key, value


def stated_by_user(cfg: Config) -> set[str]:
    """The keys that are set in the user's own files, among a config and its bases."""
    shipped = set(shipped_files().values())
    chain = inheritance_chain(Path(cfg.filename)) if cfg.filename else []
    own = [file for file in chain if file not in shipped and ".mim" not in file.parts]
    return {key for file in own for key, _ in dotted(stated_in(file.read_bytes()))}


def is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether one of the keys is this one, a part of it, or the whole that it belongs to."""
    return any(f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.") for other in keys)
