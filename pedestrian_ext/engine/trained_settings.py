"""Lets a test repeat a run's own scoring without repeating its command line."""

from collections.abc import Collection, Mapping
from typing import Any

from mmengine.config import Config

from pedestrian_ext.engine import settings
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.runner import dataset_of
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.detections import TestConfig


def adopt_trained_settings(cfg: Config, meta: Mapping[str, Any], overridden: Collection[str]) -> None:
    """Takes from a checkpoint each setting of scoring that the config leaves at its default, and says so."""
    trained = meta["config"]
    elsewhere = cfg.data_root not in (None, trained["data_root"])
    keys = ["img_size", "data_root", "protocols", *settings.DATASET]
    if elsewhere:  # These describe the old folder.
        keys = [key for key in keys if key not in ("image_root", "data_format")]
    adopted = _adopt(cfg, trained, {key: settings.defaults()[key] for key in keys}, overridden, "")
    if "test_cfg" in cfg.model:
        stored = trained["model"].get("test_cfg", {})
        adopted |= _adopt(cfg.model.test_cfg, stored, vars(TestConfig()), overridden, "model.test_cfg.")

    cut = adopted.pop("split_policy", "official")
    if cut != "official":
        # On the same images, another cut would score ones that were trained on. On others, it makes no sense.
        if elsewhere and dataset_of(cfg).describe()["splits"] != meta["dataset"]["splits"]:
            raise InputError(
                f"The checkpoint was trained with split_policy={cut}, and {cfg.data_root} is not that data "
                f"as it was. Set split_policy={cut} if it holds the same images, or "
                "split_policy=official if not."
            )
        adopted["split_policy"] = cut
    for key, value in adopted.items():
        say(f"{key} is {value}, as in training.")


def _adopt(part: Any, stored: Mapping, defaults: Mapping, overridden: Collection[str], prefix: str) -> dict:
    adopted = {}
    for key, default in defaults.items():
        given = any(f"{name}.".startswith(f"{prefix}{key}.") for name in overridden)
        if not given and part.get(key, default) == default != stored.get(key, default):
            part[key] = adopted[prefix + key] = stored[key]
    return adopted
