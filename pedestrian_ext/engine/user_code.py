"""The modules that a user keeps beside a config."""

import importlib
import sys
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import Registry

from pedestrian_ext.compat.config_bases import inheritance_chain
from pedestrian_ext.shipped import shipped_files

RESOLVED_CONFIG = "resolved_config.py"
MODULES = "modules"  # beside a resolved config: copies of the user's own modules

_added: list[Path] = []  # the folders that we have put on sys.path


def make_importable(config: Path, registries: list[Registry]) -> None:
    """Lets a config import what lies beside it, rather than an earlier config's modules of the same names."""
    folders = _folders(config)
    for name, (relative, _) in _imported_from([folder for folder in _added if folder not in folders]).items():
        if any((folder / relative).exists() for folder in folders):
            del sys.modules[name]
            for registry in registries:
                for key in [key for key, part in registry.module_dict.items() if part.__module__ == name]:
                    del registry.module_dict[key]
    earlier = [folder for folder in _added if folder not in folders]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _added]
    _added[:] = dict.fromkeys(folder for folder in folders + earlier if str(folder) not in sys.path)
    sys.path += map(str, _added)  # Last, so that a user's file cannot hide a library.
    importlib.invalidate_caches()


def user_modules(cfg: Config) -> dict[str, Path]:
    """The files that have been imported from beside a config, by their path from there."""
    return dict(_imported_from(_folders(Path(cfg.filename))).values()) if cfg.filename else {}


def _folders(config: Path) -> list[Path]:
    shipped = set(shipped_files().values())
    own = [file for file in inheritance_chain(config) if file not in shipped and ".mim" not in file.parts]
    return [file.parent / MODULES if file.name == RESOLVED_CONFIG else file.parent for file in own]


def _imported_from(folders: list[Path]) -> dict[str, tuple[str, Path]]:
    """By module name: its path from the folder that it was found in, and its file."""
    found = {}
    for name, module in list(sys.modules.items()) if folders else ():
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        depth = name.count(".") + (file.stem == "__init__")
        ours = name.partition(".")[0] in ("pedestrian_ext", "__main__", "__mp_main__")
        if file.suffix == ".py" and not ours and depth < len(file.parents) and file.parents[depth] in folders:
            found[name] = file.relative_to(file.parents[depth]).as_posix(), file
    return found
