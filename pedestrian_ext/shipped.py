"""Finds the configs and sweeps that come with the package, and tells one kind of file from the other."""

import ast
from pathlib import Path

from pedestrian_ext.errors import InputError, nearest

PREFIX = "pedestrian_ext::"


def shipped_files() -> dict[str, Path]:
    """Every shipped config, base and sweep by its file name, which is unique."""
    package = Path(__file__).resolve().parent
    root = package / ".mim" if (package / ".mim").is_dir() else package.parent  # installed, or a checkout
    return {path.name: path for top in ("configs", "projects") for path in sorted((root / top).rglob("*.py"))}


def shipped_sweeps() -> dict[str, Path]:
    return {name: path for name, path in shipped_files().items() if is_sweep(path)}


def shipped_configs() -> dict[str, Path]:
    """What a config can inherit: the model configs and their bases."""
    return {name: path for name, path in shipped_files().items() if not is_sweep(path)}


def model_configs() -> dict[str, Path]:
    """The configs that can be trained."""
    return {name: path for name, path in shipped_configs().items() if path.parent.name != "_base_"}


def shipped_config(name: str) -> Path:
    if path := _shipped(name):
        return path
    raise InputError(f"There is no config '{name}'. {nearest(Path(name).name, model_configs())}")


def find_config(path_or_name: str | Path) -> Path:
    path = Path(path_or_name).expanduser()
    path = path.resolve() if path.is_file() else shipped_config(path.as_posix())
    if is_sweep(path):
        raise InputError(f"{path_or_name} is a sweep, not a config. Run it with: pedext sweep {path_or_name}")
    return path


def find_sweep(path_or_name: str | Path) -> Path:
    given = Path(path_or_name).expanduser()
    if path := given.resolve() if given.is_file() else _shipped(given.as_posix()):
        return path
    raise InputError(f"There is no sweep '{path_or_name}'. {nearest(given.name, shipped_sweeps())}")


def is_sweep(path: Path, heirs: tuple[Path, ...] = ()) -> bool:
    """Whether a file names configs to run, or inherits one that does. It is read, but not run."""
    try:
        values = assignments(ast.parse(path.read_bytes()))
    except OSError, SyntaxError, ValueError:
        return False  # Loading it will say what is wrong.
    if "_base_" not in values:
        return "model" not in values and bool(values.keys() & {"config", "variants"})
    name = getattr(values["_base_"], "value", None)
    base = base_file(name, path) if isinstance(name, str) else None
    return base is not None and base not in heirs and is_sweep(base, (*heirs, path))


def assignments(tree: ast.Module) -> dict[str, ast.expr | None]:
    """What a file gives to each name at its top level."""
    return {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    }


def base_file(name: str, heir: Path) -> Path | None:
    """The file that ``_base_ = name`` means, if it exists and is not another package's."""
    if name.startswith(PREFIX):
        return _shipped(name.removeprefix(PREFIX))
    return path if (path := (heir.parent / name).resolve()).is_file() else None


def _shipped(name: str) -> Path | None:
    return next((path for path in shipped_files().values() if path.as_posix().endswith(f"/{name}")), None)
