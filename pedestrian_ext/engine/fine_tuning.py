"""Lays the fine-tuning recipe over any model's config."""

from collections.abc import Iterable, Mapping
from typing import Any

from mmengine.config import Config

from pedestrian_ext.engine.stated import dotted, is_among, stated_by_user
from pedestrian_ext.shipped import shipped_config


def apply_fine_tuning(cfg: Config, overrides: Iterable[Mapping[str, Any] | None]) -> None:
    """The recipe overrules shipped configs, and gives way to the user's own files and to overrides.

    It cannot be a second ``_base_``, since MMEngine does not let two bases share a key.
    """
    if not cfg.get("fine_tune"):
        return
    chosen = stated_by_user(cfg) | {key for layer in overrides for key, _ in dotted(dict(layer or {}))}
    for key, value in dotted(Config.fromfile(shipped_config("fine_tune.py")).to_dict()):
        part = key.rpartition(".")[0]
        if not is_among(key, chosen) and (not part or cfg.get(part) is not None):
            cfg.merge_from_dict({key: value})
