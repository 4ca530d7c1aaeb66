"""What the commands that take a config do, for use in Python too."""

from pathlib import Path
from typing import Any

from mmengine.registry import init_default_scope
from mmyolo.registry import MODELS

from pedestrian_ext.engine import faults, settings, stock_runs
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.conversion import write_converted
from pedestrian_ext.engine.runner import PedestrianRunner, dataset_of
from pedestrian_ext.engine.trained_settings import adopt_trained_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.network import is_exported
from pedestrian_ext.models.complexity import count_gflops, count_parameters
from pedestrian_ext.weights.opening import open_weights

STOCK_IMG_SIZE = 640


def train(config: str | Path, overrides: dict[str, Any] | None = None) -> Path:
    """Trains a config, and returns the run's folder."""
    cfg = load_config(config, overrides)
    if settings.is_ours(cfg):
        runner = PedestrianRunner(cfg)
        runner.train()
        return Path(runner.work_dir)
    return stock_runs.train(cfg)


def test(
    config: str | Path,
    checkpoint: str | Path,
    overrides: dict[str, Any] | None = None,
    split: str | None = None,
) -> dict[str, float]:
    """Scores a checkpoint, with its training's settings wherever the config leaves the default."""
    overrides, source = overrides or {}, str(checkpoint)
    if Path(source).expanduser().exists() and is_exported(source):
        from pedestrian_ext.inference.scoring import test_exported

        return test_exported(load_config(config, overrides), source, overrides, split)
    cfg = load_config(config, overrides, {"load_from": source})
    if not settings.is_ours(cfg):
        if split is not None:
            raise InputError("A stock config chooses its split with test_dataloader, not with --split.")
        return stock_runs.test(cfg, source)
    weights = open_weights(source)
    adopt_trained_settings(cfg, {**weights.meta, "config": weights.config}, overrides)
    return PedestrianRunner(cfg, weights).test(split)


def convert(
    config: str | Path, source: str | Path, out: str | Path, overrides: dict[str, Any] | None = None
) -> Path:
    """Writes any weights of a config's model as a checkpoint of ours.

    It has the classes of ``data_root``, or else those named in ``classes``, or else all of the file's.
    """
    cfg = load_config(config, overrides, {"load_from": str(source)})
    if not settings.is_ours(cfg):
        raise InputError(f"{config} is a stock config. Name the shipped config of the same model.")
    return write_converted(cfg, Path(out).expanduser(), overrides or {})


def info(config: str | Path, overrides: dict[str, Any] | None = None) -> dict[str, Any]:
    """A model's size and cost, with one class unless its dataset is at hand."""
    cfg = load_config(config, overrides)
    init_default_scope(cfg.get("default_scope", "mmyolo"))
    img_size = STOCK_IMG_SIZE
    if settings.is_ours(cfg):
        img_size = cfg.img_size
        if "data_root" in (overrides or {}) or (cfg.data_root and Path(cfg.data_root).expanduser().exists()):
            settings.set_class_count(cfg.model, dataset_of(cfg).classes)
    with faults.blamed_on("The model cannot be counted"):
        model = MODELS.build(cfg.model)
        gflops = count_gflops(model, img_size)
    return {"parameters": count_parameters(model), "gflops": gflops, "img_size": img_size}
