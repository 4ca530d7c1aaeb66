"""What makes two runs the same experiment: a digest for each setting, for the data and for each module."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from pedestrian_ext.compat.plain import nested_dicts, plain
from pedestrian_ext.data import Annotations, Dataset, cache
from pedestrian_ext.engine.settings import CIRCUMSTANCES, DATASET, defaults
from pedestrian_ext.engine.user_code import code_digest
from pedestrian_ext.harness.contents import file_hashes
from pedestrian_ext.harness.leaderboard.records import NAMED_FILES
from pedestrian_ext.models.switches import apply_switches
from pedestrian_ext.weights.sources import is_remote, locate

Identity = dict[str, str]


def digest(value: Any) -> str:
    """The same for a tuple and a list, for 1 and 1.0, and whatever the order of a dict."""
    alike = json.loads(json.dumps(plain(value)), parse_int=float)
    return cache.digest(json.dumps(alike, sort_keys=True))[:16]


def _effective(model: Mapping[str, Any]) -> dict[str, Any]:
    parts = {key: value for key, value in model.items() if key != "switches"}
    return apply_switches(parts, model["switches"]) if model.get("switches") else parts


def identity(cfg: Config, data: Identity | None, modules: Mapping[str, Path]) -> Identity:
    """Where files lie and how many workers read them does not count. A precision that is asked for does."""
    settings = {key: value for key, value in cfg.to_dict().items() if key[0] != "_"}
    counted = {key: value for key, value in settings.items() if key not in (*CIRCUMSTANCES, *DATASET)}
    counted |= {"model": _effective(settings["model"]), "precision": cfg.precision}
    weights = cfg.load_from and not is_remote(cfg.load_from) and _file(str(locate(cfg.load_from)))
    counted["load_from"] = weights or cfg.load_from
    values = (value for _, part in nested_dicts(counted, "") for value in part.values())
    files = {_file(value) for value in values if isinstance(value, str) and "." in value}
    counted[NAMED_FILES] = sorted(filter(None, files)) or None
    if data is None:
        counted["data"] = [settings[key] for key in ("data_root", *DATASET)]
    found = {key: digest(value) for key, value in counted.items() if value is not None}
    return found | (data or {}) | {name: code_digest(file) for name, file in modules.items()}


def data_identity(dataset: Dataset) -> Identity:
    splits = [dataset.split(name) for name in dict.fromkeys(["train", "val", dataset.test_split_name])]
    images = [_contents(split.image_root, sorted(split.file_names.tolist())) for split in splits]
    columns = [_columns(part) for split in splits for part in (split, split.source) if part is not None]
    return {"labels": digest(dataset.describe()), "annotations": digest(columns), "images": digest(images)}


def differences(one: Identity, other: Identity) -> list[str]:
    """A run from before a setting existed had what is now its default."""
    usual = {key: digest(value) for key, value in defaults().items()}
    return [key for key in one | other if one.get(key, usual.get(key)) != other.get(key, usual.get(key))]


def _columns(annotations: Annotations) -> dict[str, str]:
    """Also what the record's fingerprint leaves out: ids, masks, and rows that only a protocol sees."""
    values = {field.name: getattr(annotations, field.name) for field in fields(annotations)}
    return {
        name: hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()
        for name, value in (values | dict(annotations.subsets)).items()
        if isinstance(value, np.ndarray | bytes)
    }


def _file(name: str) -> str | None:
    path = os.path.abspath(os.path.expanduser(name))
    return _contents(Path(path).parent, [Path(path).name]) if os.path.isfile(path) else None


def _contents(root: Path, names: list[str]) -> str:
    return hashlib.sha256(file_hashes(root, names).astype("<i8").tobytes()).hexdigest()
