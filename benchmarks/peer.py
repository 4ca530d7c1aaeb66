"""Ultralytics is installed apart, so that it never enters the package's environment."""

import os
import sys
from pathlib import Path

PEER = Path(__file__).parents[1] / ".venv/peer"


def admit(folder: str | Path, scratch: str | Path, verbose: bool = False) -> None:
    """Lets this process import Ultralytics from ``folder``, offline and with its settings in ``scratch``."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE=str(verbose))
    os.environ["YOLO_CONFIG_DIR"] = str(scratch)
    sys.path.append(str(folder))
