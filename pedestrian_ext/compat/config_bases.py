"""Lets any MMEngine config inherit a shipped one with ``_base_ = 'pedestrian_ext::fa-yolo.py'``."""

from pathlib import Path
from typing import IO

import mmengine.config.config
from mmengine.config import Config

from pedestrian_ext.shipped import shipped_config

PREFIX = "pedestrian_ext::"


def _open_with_bom(file: str, mode: str = "r", encoding: str = "utf-8") -> IO:
    return open(file, mode, encoding="utf-8-sig" if mode == "r" else encoding)


def install() -> None:
    vars(mmengine.config.config)["open"] = _open_with_bom  # Python accepts a BOM, but MMEngine does not.
    stock = Config._get_cfg_path

    # MMEngine knows a fixed table of packages, and wants a folder in every name.
    def find_base(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith(PREFIX):
            return str(shipped_config(cfg_path.removeprefix(PREFIX))), None
        return stock(cfg_path, filename)

    Config._get_cfg_path = staticmethod(find_base)


def inheritance_chain(path: Path) -> list[Path]:
    """A config file and all that it inherits."""
    bases = [Config._get_cfg_path(base, str(path))[0] for base in Config._get_base_files(str(path))]
    return [path, *(file for base in bases for file in inheritance_chain(Path(base).resolve()))]
