"""Reads a config file and applies the command line's overrides."""

import ast
import copy
import pprint
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from pedestrian_ext.compat.plain import plain
from pedestrian_ext.compat.stock import check_stock_variables
from pedestrian_ext.engine.faults import blamed_on
from pedestrian_ext.engine.fine_tuning import apply_fine_tuning
from pedestrian_ext.engine.keys import REGISTRIES, check_arguments, check_override
from pedestrian_ext.engine.settings import PATHS, check_settings, defaults, is_ours
from pedestrian_ext.engine.user_code import (
    MODULES,
    RESOLVED_CONFIG,
    custom_imports,
    make_importable,
    user_modules,
)
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing
from pedestrian_ext.shipped import find_config


def load_config(
    path_or_name: str | Path, *layers: Mapping[str, Any] | None, beside: Sequence[Path] = ()
) -> Config:
    """A checked config, with each layer of overrides applied in turn.

    Modules can be imported that lie beside it, beside a config that it inherits, or beside the given files.
    """
    path = find_config(path_or_name)
    with blamed_on(f"{path} cannot be loaded"):
        make_importable(path, REGISTRIES, beside)
        cfg = Config.fromfile(path)
    if is_ours(cfg):  # A resolved config lacks the settings that came after its run.
        cfg.update({key: copy.deepcopy(value) for key, value in defaults().items() if key not in cfg})
    for key, value in (item for layer in layers for item in (layer or {}).items()):
        check_override(cfg, key, value)
        with blamed_on(f"{key} cannot be set to {value!r}"):
            if isinstance(value, dict) and key in cfg and not isinstance(cfg[key], dict):
                del cfg[key]  # MMEngine will not put a dict in the place of None.
            cfg.merge_from_dict({key: copy.deepcopy(value)})  # Merging takes _delete_ out of the value.
            if key.startswith("custom_imports"):
                import_modules_from_strings(**cfg.custom_imports)
    if is_ours(cfg):
        apply_fine_tuning(cfg, layers)
        check_settings(cfg)
        check_arguments(cfg)
    else:
        check_stock_variables(cfg, path)
    return cfg


def parse_overrides(options: Sequence[str]) -> dict[str, Any]:
    """``KEY=VALUE`` pairs. Unlike MMEngine's parser, this keeps spaces, and leaves a path as it is typed."""
    overrides = {}
    for option in options:
        key, equals, text = option.partition("=")
        if not key or not equals:
            raise InputError(f"The option '{option}' should have the form KEY=VALUE.")
        overrides[key] = text if key in PATHS and text != "None" else _value(text)
    return overrides


def _value(text: str) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except ValueError, SyntaxError:
        if text[:1] + text[-1:] in ("[]", "()"):
            return [_value(item) for item in text[1:-1].split(",") if item.strip()]
        return _value(f"[{text}]") if "," in text else text


def write_resolved(cfg: Config, work_dir: Path, modules: Mapping[str, Path] | None = None) -> None:
    """Writes a config that builds on its own, with copies of the modules from beside the original."""
    resolved = cfg.to_dict() | {"work_dir": None, "resume": False, "launcher": "none"}
    imports = [*defaults()["custom_imports"]["imports"], *custom_imports(cfg)]
    resolved["custom_imports"] = {"imports": list(dict.fromkeys(imports))}
    with replacing(work_dir / RESOLVED_CONFIG) as scratch:
        # MMEngine's own dump spends a second in yapf, and does not escape every string.
        lines = [
            f"{key} = {pprint.pformat(plain(value), width=110, sort_dicts=False)}\n"
            for key, value in resolved.items()
        ]
        scratch.write_text("".join(lines), encoding="utf-8")
    for name, file in (user_modules(cfg) if modules is None else modules).items():
        (work_dir / MODULES / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(work_dir / MODULES / name) as scratch:
            shutil.copyfile(file, scratch)
