"""The top-level settings of our configs: which exist, and what values they take."""

import functools
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.evaluation.scoring import known_protocols
from pedestrian_ext.shipped import shipped_config

DATASET = ("data_format", "image_root", "classes", "ignore_classes", "label_policy", "split_policy")
PATHS = ("data_root", "image_root", "load_from", "work_dir")
# Where and how a run is carried out, rather than what it computes.
CIRCUMSTANCES = (
    *PATHS,
    *(
        "num_workers",
        "device",
        "precision",
        "resume",
        "launcher",
        "env_cfg",
        "vis_backends",
        "custom_imports",
    ),
)
RECIPE = ("model", "optim_wrapper", "schedule", "ema", "augment")
OPTIONAL = ("launcher", "param_scheduler", "find_unused_parameters", "sync_bn")

# Keys of stock configs that follow from our settings. The longest match decides.
DERIVED = {
    "num_classes": "classes",
    "class_name": "classes",
    "metainfo": "classes",
    "img_scale": "img_size",
    "max_epochs": "epochs",
    "train_cfg": "epochs",
    "train_cfg.val_interval": "val_interval",
    "close_mosaic_epochs": "augment.plain_epochs",
    "train_pipeline": "augment",
    "train_batch_size_per_gpu": "batch_size",
    "optim_wrapper.accumulative_counts": "optim_wrapper.nominal_batch_size",
    "base_lr": "optim_wrapper.optimizer.lr",
    "model.bbox_head.train_cfg": "model.train_cfg",
    "model.bbox_head.test_cfg": "model.test_cfg",
    "randomness": "seed",
    "visualizer": "vis_backends",
    "val_evaluator": "protocols",
    "test_evaluator": "protocols",
    **{
        f"{split}_dataloader{key}": setting
        for split in ("train", "val", "test")
        for key, setting in (
            ("", "data_root"),
            (".batch_size", "batch_size"),
            (".num_workers", "num_workers"),
        )
    },
}
WHOLE_NUMBERS = {
    "img_size": (64, 8192),
    "epochs": (1, 100_000),
    "batch_size": (1, 65_536),
    "num_workers": (0, 1024),
    "seed": (0, 2**32 - 1),
    "val_interval": (1, 100_000),
    "patience": (1, 100_000),
}
CHOICES = {
    "device": (None, "cpu", "cuda"),
    "precision": (None, "fp32", "bf16", "fp16"),
    "resume": (False, True),
    "fine_tune": (False, True),
}


def is_ours(cfg: Config) -> bool:
    """Whether a config is written for our runner, rather than being a stock mmdet or MMYOLO one."""
    return cfg.get("runner_type") == "PedestrianRunner"


@functools.cache
def defaults() -> Mapping[str, Any]:
    return Config.fromfile(shipped_config("settings.py"), import_custom_modules=False).to_dict()


def known_keys() -> set[str]:
    return {*defaults(), *RECIPE, *OPTIONAL}


def refuse_derived(key: str) -> None:
    steps = key.split(".")
    anywhere = ["num_classes"] if steps[-1] == "num_classes" else []
    for name in [".".join(steps[:end]) for end in range(len(steps), 0, -1)] + anywhere:
        if name in DERIVED:
            raise InputError(f"'{key}' follows from the settings. Set '{DERIVED[name]}' instead.")


def check_settings(cfg: Config) -> None:
    for key in cfg:
        if key not in known_keys() and not key.startswith("_"):
            refuse_derived(key)
            raise InputError(
                f"There is no setting '{key}'. {nearest(key, known_keys())} "
                "A config's own variables must begin with an underscore."
            )
    for key, (low, high) in WHOLE_NUMBERS.items():
        value = cfg[key]
        if not (type(value) is int and low <= value <= high) and not (value is None is defaults()[key]):
            raise InputError(f"{key} must be a whole number from {low} to {high}, not {value!r}.")
    if cfg.img_size % 32:
        raise InputError(f"img_size must be a multiple of 32, such as {cfg.img_size // 32 * 32}.")
    for key, choices in CHOICES.items():
        if cfg[key] not in choices:
            raise InputError(f"{key} must be one of {', '.join(map(str, choices))}, not {cfg[key]!r}.")
    if cfg.get("param_scheduler") and cfg.schedule is not None:
        raise InputError("The recipe's schedule would overrule param_scheduler. Also set schedule=None.")
    if cfg.protocols is not None:
        known_protocols(cfg.protocols)


def set_class_count(model: dict, classes: tuple[str, ...]) -> None:
    """Fills in every ``num_classes`` of a model's config. One that is already set must be right."""
    for path, part in nested_dicts(model, "model"):
        if "num_classes" in part:
            if part["num_classes"] not in (None, len(classes)):
                raise InputError(
                    f"{path}.num_classes is {part['num_classes']}, but the data has {len(classes)}: "
                    f"{', '.join(classes)}. Leave it at None, and choose the classes with 'classes'."
                )
            part["num_classes"] = len(classes)
