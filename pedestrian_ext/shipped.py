"""Finds the configs that come with the package."""

from pathlib import Path

from pedestrian_ext.errors import InputError, nearest


def shipped_configs() -> dict[str, Path]:
    """Every shipped config by its file name, which is unique."""
    package = Path(__file__).resolve().parent
    root = package / ".mim" if (package / ".mim").is_dir() else package.parent  # installed, or a checkout
    return {path.name: path for top in ("configs", "projects") for path in sorted((root / top).rglob("*.py"))}


def shipped_config(name: str) -> Path:
    known = shipped_configs()
    for path in known.values():
        if path.as_posix().endswith(f"/{name}"):
            return path
    raise InputError(f"There is no config '{name}'. {nearest(Path(name).name, known)}")


def find_config(path_or_name: str | Path) -> Path:
    path = Path(path_or_name).expanduser()
    return path.resolve() if path.is_file() else shipped_config(path.as_posix())
