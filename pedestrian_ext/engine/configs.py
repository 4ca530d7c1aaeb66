"""Reads a config file and applies the command line's overrides."""

import ast
import importlib
import pprint
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from pedestrian_ext.compat.config_bases import inheritance_chain
from pedestrian_ext.compat.plain import plain
from pedestrian_ext.compat.stock import check_stock_variables
from pedestrian_ext.engine.keys import check_arguments, check_override
from pedestrian_ext.engine.settings import PATHS, check_settings, defaults, is_ours
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing
from pedestrian_ext.shipped import find_config, shipped_configs

RESOLVED_CONFIG = "resolved_config.py"
MODULES = "modules"  # beside a resolved config: copies of the user's own modules


def load_config(path_or_name: str | Path, overrides: dict[str, Any] | None = None) -> Config:
    """A checked config. Modules that lie beside it, or beside a config that it inherits, can be imported."""
    path = find_config(path_or_name)
    try:
        for folder in _module_folders(path):
            if str(folder) not in sys.path:
                sys.path.append(str(folder))  # Last, so that a user's file cannot hide a library.
        importlib.invalidate_caches()
        cfg = Config.fromfile(path)
    except InputError:
        raise
    except Exception as error:  # A config is a program, so it can fail in any way.
        raise InputError(f"{path} cannot be loaded: {_explained(error)}") from error
    if not is_ours(cfg):
        check_stock_variables(cfg)
    for key, value in (overrides or {}).items():
        check_override(cfg, key, value)
        try:
            cfg.merge_from_dict({key: value})
        except (TypeError, KeyError) as error:
            raise InputError(f"{key} cannot be set to {value!r}: {error}") from error
    if is_ours(cfg):
        check_settings(cfg)
        check_arguments(cfg)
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
    except (ValueError, SyntaxError):
        if text[:1] + text[-1:] in ("[]", "()"):
            return [_value(item) for item in text[1:-1].split(",") if item.strip()]
        return _value(f"[{text}]") if "," in text else text


def write_resolved(cfg: Config, work_dir: Path) -> None:
    """Writes a config that builds on its own, with copies of the modules from beside the original."""
    resolved = cfg.to_dict() | {"work_dir": None, "resume": False, "launcher": "none"}
    imports = [*defaults()["custom_imports"]["imports"], *_listed((cfg.custom_imports or {}).get("imports"))]
    resolved["custom_imports"] = {"imports": list(dict.fromkeys(imports))}
    with replacing(work_dir / RESOLVED_CONFIG) as scratch:
        # MMEngine's own dump spends a second in yapf, and does not escape every string.
        lines = [
            f"{key} = {pprint.pformat(plain(value), width=110, sort_dicts=False)}\n"
            for key, value in resolved.items()
        ]
        scratch.write_text("".join(lines), encoding="utf-8")
    for name, file in user_modules(cfg).items():
        (work_dir / MODULES / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(work_dir / MODULES / name) as scratch:
            shutil.copyfile(file, scratch)


def _listed(imports: str | list[str] | None) -> list[str]:
    return [imports] if isinstance(imports, str) else imports or []


def user_modules(cfg: Config) -> dict[str, Path]:
    """The files that have been imported from beside a config, by their path from there."""
    folders, files = _module_folders(Path(cfg.filename)) if cfg.filename else [], {}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        depth = name.count(".") + (file.stem == "__init__")
        ours = name.partition(".")[0] in ("pedestrian_ext", "__main__", "__mp_main__")
        if file.suffix == ".py" and not ours and depth < len(file.parents) and file.parents[depth] in folders:
            files[file.relative_to(file.parents[depth]).as_posix()] = file
    return files


def _module_folders(config: Path) -> list[Path]:
    shipped = set(shipped_configs().values())
    own = [file for file in inheritance_chain(config) if file not in shipped and ".mim" not in file.parts]
    return [file.parent / MODULES if file.name == RESOLVED_CONFIG else file.parent for file in own]


def _explained(error: BaseException) -> str:
    error = error.__cause__ or error
    if isinstance(error, SyntaxError):
        return f"{error.msg}, at line {error.lineno}: {(error.text or '').strip()}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f" ({place.filename}, line {place.lineno})" if place.name == "<module>" else ""
    return f"{type(error).__name__}: {error}{where}"
