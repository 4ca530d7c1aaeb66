"""Lets a test repeat a run's own scoring without repeating its command line."""

from collections.abc import Collection, Mapping
from typing import Any

from mmengine.config import Config

from pedestrian_ext.compat.plain import set_value, value_at
from pedestrian_ext.engine import settings
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.runner import dataset_of
from pedestrian_ext.engine.stated import is_among, stated_by_user
from pedestrian_ext.errors import InputError
from pedestrian_ext.models.heads.detections import TestConfig
from pedestrian_ext.weights.stock_settings import GEOMETRY, YOLO_ANCHORS

SQUARE = "model.data_preprocessor.square"


def adopt_trained_settings(cfg: Config, meta: Mapping[str, Any], overridden: Collection[str]) -> None:
    """Takes from a checkpoint each setting of scoring that the config leaves at its default, and says so."""
    trained = meta["config"]
    elsewhere = cfg.data_root not in (None, trained.get("data_root"))
    keys = ["data_root", "protocols", *settings.DATASET]
    if elsewhere:  # These describe the old folder.
        keys = [key for key in keys if key not in ("image_root", "data_format")]
    adopted = {
        key: trained[key]
        for key in keys
        if cfg[key] is None and trained.get(key) is not None and not is_among(key, overridden)
    }
    cfg.merge_from_dict(adopted)

    cut = adopted.pop("split_policy", "official")
    if cut != "official":
        # On the same images, another cut would score ones that were trained on. On others, it makes no sense.
        if elsewhere and dataset_of(cfg).describe()["splits"] != value_at(meta, "dataset.splits"):
            raise InputError(
                f"The checkpoint was trained with split_policy={cut}, and {cfg.data_root} is not that data "
                f"as it was. Set split_policy={cut} if it holds the same images, or "
                "split_policy=official if not."
            )
        adopted["split_policy"] = cut
    adopt_network_settings(cfg, trained, overridden)
    _announce(adopted)


def adopt_network_settings(cfg: Config, trained: Mapping[str, Any], overridden: Collection[str]) -> None:
    """The same for the settings that say how the weights are run, where the user has not chosen them."""
    usual = {"img_size": None}
    if "test_cfg" in cfg.model:
        usual |= {f"model.test_cfg.{key}": value for key, value in vars(TestConfig()).items()}
    own = cfg.to_dict()
    usual |= {key: None for key in (SQUARE, *GEOMETRY) if value_at(own, key) is not None}
    stored = {key: value_at(trained, key) for key in usual}
    # mmcv would evaluate any other type as Python.
    if (kind := value_at(trained, "model.test_cfg.nms.type")) not in (None, "nms", "soft_nms"):
        raise InputError(f"The checkpoint asks for the NMS {kind!r}, which is not one. Use another file.")
    sizes = {name: value_at(trained, f"{YOLO_ANCHORS}.{name}") for name in ("base_sizes", "strides")}
    if value_at(own, "model.bbox_head.type") in ("YOLOv5Head", "YOLOv7Head") and all(sizes.values()):
        stored[YOLO_ANCHORS] = {"type": "mmdet.YOLOAnchorGenerator", **sizes}

    chosen = {*overridden, *stated_by_user(cfg)}
    adopted = {
        key: value
        for key, value in stored.items()
        if value is not None
        and not is_among(key, chosen)
        and value != (usual.get(key) if value_at(own, key) is None else value_at(own, key))
    }
    for key, value in adopted.items():
        set_value({"model": cfg.model} if "." in key else cfg, key, value)
    _announce(adopted)


def _announce(adopted: Mapping[str, Any]) -> None:
    for key, value in adopted.items():
        say(f"{key} is {value}, as in training.")
