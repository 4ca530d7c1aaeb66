"""What a run starts from: nothing, ``load_from``, or its own last checkpoint."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config

from pedestrian_ext.engine import checkpoints, run_folder
from pedestrian_ext.engine.processes import from_main
from pedestrian_ext.errors import InputError
from pedestrian_ext.weights.needs import needs_in, needs_of
from pedestrian_ext.weights.opening import Weights, open_weights


def starting_point(
    cfg: Config, name: str, classes: Sequence[str], opened: Weights | None
) -> tuple[Weights | None, dict[str, Any]]:
    """The weights to load, and the settings that the model needs for them.

    A resumed run has those settings in its checkpoint, since the file that it started from may be long gone.
    """
    if opened is None and cfg.resume and (stored := from_main(lambda: _stored_config(cfg, name))) is not None:
        return None, needs_in(stored) if stored.get("load_from") else {}
    if opened is None and cfg.load_from:
        opened = open_weights(str(cfg.load_from))
    if opened is None and cfg.fine_tune:
        raise InputError("fine_tune needs weights to start from. Set load_from.")
    return opened, needs_of(opened, classes) if opened else {}


def _stored_config(cfg: Config, name: str) -> dict[str, Any] | None:
    folder = next(run_folder.training_folders(cfg.work_dir, name, resume=True))
    if not run_folder.holds_results(folder):
        return None
    return checkpoints.read_checkpoint(folder / run_folder.LAST)["meta"].get("config", {})
