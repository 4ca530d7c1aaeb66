"""The modules that a user has written, above all those beside a config."""

import ast
import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mmengine.config import Config
from mmengine.registry import Registry

from pedestrian_ext.compat.config_bases import inheritance_chain
from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.shipped import shipped_files

RESOLVED_CONFIG = "resolved_config.py"
MODULES = "modules"  # beside a resolved config: copies of the user's own modules
NOT_THE_USERS = ("pedestrian_ext", "__main__", "__mp_main__")

_added: list[Path] = []  # the folders that we have put on sys.path


def make_importable(config: Path, registries: list[Registry], beside: Sequence[Path] = ()) -> None:
    """Lets a config import what lies beside it, rather than an earlier config's modules of the same names."""
    folders = _folders(config, beside)
    for name, (relative, _) in _imported_from([folder for folder in _added if folder not in folders]).items():
        if any((folder / relative).exists() for folder in folders):
            _forget(name, registries)
    earlier = [folder for folder in _added if folder not in folders]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _added]
    _added[:] = dict.fromkeys(folder for folder in folders + earlier if str(folder) not in sys.path)
    sys.path += map(str, _added)  # Last, so that a user's file cannot hide a library.
    importlib.invalidate_caches()


@contextmanager
def without_trace(config: Path, registries: list[Registry], beside: Sequence[Path] = ()) -> Iterator[None]:
    """Undoes what is imported from beside a config, so that the next one neither gains nor suffers by it."""
    before = [(registry, dict(registry.module_dict)) for registry in _with_relatives(registries)]
    imported, path, added = set(sys.modules), list(sys.path), list(_added)
    try:
        yield
    finally:
        with suppress(Exception):  # A config that cannot be read has imported nothing, and has its own error.
            for name in _imported_from(_folders(config, beside)).keys() - imported:
                _forget(name, registries)
        for registry, parts in before:
            registry.module_dict.update(parts)  # One may have been replaced by force.
        sys.path[:], _added[:] = path, added


def user_modules(cfg: Config, beside: Sequence[Path] = ()) -> dict[str, Path]:
    """The files that have been imported from beside a config, and those that they import, by their path."""
    folders = _folders(Path(cfg.filename), beside) if cfg.filename else []
    return _with_their_imports(dict(_imported_from(folders).values()))


def named_modules(cfg: Config) -> dict[str, Path]:
    """The same for the modules that a config names, wherever they lie, unless they are installed."""
    types = (str(part.get("type")) for _, part in nested_dicts(cfg.to_dict(), ""))
    libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    names = [*custom_imports(cfg), *(kind.rpartition(".")[0] for kind in types)]
    found = [source for name in names if (source := _source(name))]
    return _with_their_imports({name: file for name, file in found if not str(file).startswith(libraries)})


def custom_imports(cfg: Config) -> list[str]:
    imports = (cfg.get("custom_imports") or {}).get("imports")
    return [imports] if isinstance(imports, str) else list(imports or [])


def code_digest(file: Path) -> str:
    """Comments, layout and line endings do not count."""
    return hashlib.sha256(ast.unparse(ast.parse(file.read_bytes())).encode()).hexdigest()[:16]


def _folders(config: Path, beside: Sequence[Path]) -> list[Path]:
    shipped = set(shipped_files().values())
    files = [*inheritance_chain(config), *beside]
    own = [file for file in files if file not in shipped and ".mim" not in file.parts]
    return [file.parent / MODULES if file.name == RESOLVED_CONFIG else file.parent for file in own]


def _imported_from(folders: list[Path]) -> dict[str, tuple[str, Path]]:
    """By module name: its path from the folder that it was found in, and its file."""
    sources = {name: source for name in (list(sys.modules) if folders else ()) if (source := _source(name))}
    return {name: source for name, source in sources.items() if _root(*source) in folders}


def _source(name: str) -> tuple[str, Path] | None:
    file = Path(getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or "")
    depth = name.count(".") + (file.stem == "__init__")
    if file.suffix != ".py" or name.partition(".")[0] in NOT_THE_USERS or depth >= len(file.parents):
        return None
    return "/".join(file.parts[-depth - 1 :]), file


def _root(relative: str, file: Path) -> Path:
    return file.parents[relative.count("/")]


def _with_their_imports(modules: dict[str, Path]) -> dict[str, Path]:
    """An import inside a function may run only in training, so the source is read."""
    found, unread = {}, list(modules.items())
    for relative, file in unread:
        if relative in found:
            continue
        with suppress(SyntaxError, ImportError, OSError):  # What cannot be imported is not in use.
            names = list(_imports(ast.parse(file.read_bytes()), ".".join(relative.split("/")[:-1])))
            found[relative] = file
            steps = [name.split(".") for name in names if name.partition(".")[0] not in NOT_THE_USERS]
            stems = {"/".join(parts[: end + 1]) for parts in steps for end in range(len(parts))}
            paths = sorted(stem + ending for stem in stems for ending in (".py", "/__init__.py"))
            root = _root(relative, file)
            unread += [(path, root / path) for path in paths if _is_imported_from(root, path)]
    return found | modules


def _is_imported_from(root: Path, relative: str) -> bool:
    """A file may share its name with a library, which then comes first."""
    top = relative.partition("/")[0].removesuffix(".py")
    spec = importlib.util.find_spec(top) if (root / relative).is_file() else None
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(Path(place).parent == root for place in places)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    if package:
        yield package
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _forget(name: str, registries: list[Registry]) -> None:
    del sys.modules[name]
    for registry in _with_relatives(registries):
        for key in [key for key, part in registry.module_dict.items() if part.__module__ == name]:
            del registry.module_dict[key]


def _with_relatives(registries: list[Registry]) -> list[Registry]:
    """A user may register a part with MMEngine or mmdet instead."""
    roots = [registry.root for registry in registries]
    return [*roots, *(child for root in roots for child in root.children.values())]
