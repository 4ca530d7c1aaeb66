"""What a stock mmdet or MMYOLO config needs in order to run as it is written."""

import importlib.util
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mmengine.runner.checkpoint
import mmengine.runner.runner
from mmdet.models.dense_heads import SSDHead
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import CheckpointLoader, save_checkpoint
from mmengine.utils import digit_version

from pedestrian_ext.compat.config_bases import inheritance_chain
from pedestrian_ext.compat.plain import nested_dicts, plain
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing

# Top-level keys that MMEngine's runner reads. Any other is a variable, spent once the file has been read.
STOCK_KEYS = frozenset(
    """
    activation_checkpointing auto_scale_lr compile custom_hooks custom_imports data_preprocessor default_hooks
    default_scope efficient_conv_bn_eval env_cfg experiment_name find_unused_parameters launcher load_from
    log_level log_processor model model_wrapper_cfg optim_wrapper param_scheduler randomness resume
    runner_type sync_bn test_cfg test_dataloader test_evaluator train_cfg train_dataloader val_cfg
    val_dataloader val_evaluator visualizer work_dir
    """.split()  # noqa: SIM905
)
# The variables that people most often set in vain: the part that they feed, and the keys there.
VARIABLES = {
    "num_classes": ("model", ("num_classes",)),
    "max_epochs": ("train_cfg", ("max_epochs",)),
    "img_scale": ("train_dataloader", ("img_scale", "scale", "crop_size", "size")),
}


def refuse_spent_variable(cfg: Config, key: str) -> None:
    variable = key.partition(".")[0]
    if variable in cfg and variable not in STOCK_KEYS:
        places = [
            f"{path}.{name}"
            for top in sorted(STOCK_KEYS)
            for path, part in nested_dicts(cfg.get(top), top)
            for name, value in part.items()
            if value == cfg[variable]
            and (name in variable or variable in name or not isinstance(value, int | float))
        ]
        raise InputError(_in_vain(variable, places))


def check_stock_variables(cfg: Config, path: Path) -> None:
    """Catches a config that gives a base's variable a new value while the parts keep the old one."""
    for variable, (top, names) in VARIABLES.items():
        parts = nested_dicts(cfg.get(top), top)
        uses = {f"{place}.{name}": part[name] for place, part in parts for name in names if name in part}
        if (
            variable not in cfg
            or ".mim" in path.parts
            or any(_same(use, cfg[variable]) for use in uses.values())
        ):
            continue
        for base in inheritance_chain(path)[1:]:
            old = Config.fromfile(base, import_custom_modules=False).get(variable)
            if old is not None and (stale := [place for place, use in uses.items() if _same(use, old)]):
                raise InputError(_in_vain(variable, stale))
            if old is not None and ".mim" in base.parts:
                break  # What lies behind a stock file is no longer the user's doing.


def _same(used: Any, variable: Any) -> bool:
    if isinstance(used, list | tuple) and isinstance(variable, list | tuple):
        return list(used) == list(variable)
    return bool(used == variable)


def _in_vain(variable: str, places: list[str]) -> str:
    return (
        f"Setting '{variable}' changes nothing in a stock config, whose parts already hold its old value. "
        f"Set {', '.join(places[:6]) or 'the nested keys'} as well, or inherit a pedestrian_ext config."
    )


class PlainCheckpointHook(Hook):
    """Lets PyTorch's safe loading open a stock runner's checkpoints, by leaving out the logged history."""

    priority = "LOWEST"

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        checkpoint["message_hub"]["log_scalars"] = {}
        checkpoint.update(plain(checkpoint))

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        checkpoint.get("meta", {}).pop("config", None)  # MMEngine would run this text when it resumes.
        checkpoint.get("message_hub", {})["log_scalars"] = {}  # Another program's are only stand-ins here.


def open_checkpoints_with(read: Callable[[str], dict]) -> None:
    """MMEngine's own reader refuses its own files on current PyTorch, and runs code from a download."""

    def load_from_anywhere(source: str, *_arguments: Any, **_options: Any) -> dict:
        return read(source)

    CheckpointLoader.register_scheme("", load_from_anywhere, force=True)
    mmengine.runner.checkpoint.load_url = load_from_anywhere


def _save_atomically(checkpoint: dict, filename: str, **options: Any) -> None:
    if "://" in filename:
        save_checkpoint(checkpoint, filename, **options)
        return
    Path(filename).parent.mkdir(parents=True, exist_ok=True)
    with replacing(Path(filename)) as scratch:
        save_checkpoint(checkpoint, str(scratch), **options)


def adapt_stock_config(cfg: Config) -> list[str]:
    """Repairs what would stop a stock config on current libraries. Returns what the user should know."""
    SSDHead.loss_cls = None  # mmdet 3.3.0 reads this when predicting, but SSD never sets it.
    mmengine.runner.runner.save_checkpoint = _save_atomically
    dropped = False
    for top in ("train_dataloader", "val_dataloader", "test_dataloader", "custom_hooks"):
        for _, part in list(nested_dicts(cfg.get(top), top)):
            if part.get("num_workers") == 0:
                part["persistent_workers"] = False
            if isinstance(
                part.get("collate_fn"), dict
            ):  # An 'mmyolo::' base adds this, and nothing removes it.
                part["collate_fn"].pop("_scope_", None)
            for key, steps in part.items():
                if isinstance(steps, list) and any(map(_is_albu, steps)) and not _albumentations_works():
                    part[key], dropped = [step for step in steps if not _is_albu(step)], True
    note = "The Albu step is left out, since it needs albumentations below 1.4. Install that to keep it."
    return [note] if dropped else []


def _is_albu(step: Any) -> bool:
    return isinstance(step, dict) and step.get("type") in ("Albu", "mmdet.Albu")


def _albumentations_works() -> bool:
    """Later releases refuse the extra keys that mmdet passes."""
    if importlib.util.find_spec("albumentations") is None:
        return False
    return digit_version(version("albumentations")) < digit_version("1.4.0")
