"""Training, testing and sizing a model from a config's name: what the commands do, for use in Python too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmyolo.registry import MODELS, RUNNERS

from pedestrian_ext.compat.stock import PlainCheckpointHook, adapt_stock_config
from pedestrian_ext.engine import faults, run_folder, settings
from pedestrian_ext.engine.checkpoints import read_checkpoint
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.runner import PedestrianRunner, dataset_of
from pedestrian_ext.engine.trained_settings import adopt_trained_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.logs import pending_log
from pedestrian_ext.models.complexity import count_gflops, count_parameters

STOCK_IMG_SIZE = 640


def train(config: str | Path, overrides: dict[str, Any] | None = None) -> Path:
    """Trains a config, and returns the run's folder."""
    cfg = load_config(config, overrides)
    if settings.is_ours(cfg):
        runner = PedestrianRunner(cfg)
        runner.train()
        return Path(runner.work_dir)
    resume = cfg.get("resume", False)
    folders = run_folder.training_folders(cfg.get("work_dir"), Path(cfg.filename).stem, bool(resume))
    with run_folder.claimed(folders, resume) as folder:
        if resume:  # MMEngine would resume the pretrained file, or ignore it in an empty folder.
            cfg.resume = (folder / "last_checkpoint").exists()
            cfg.load_from = None if cfg.resume else cfg.get("load_from")
        with _stock_runner(cfg, folder) as stock:
            stock.train()
    return folder


def test(
    config: str | Path,
    checkpoint: str | Path,
    overrides: dict[str, Any] | None = None,
    split: str | None = None,
) -> dict[str, float]:
    """Scores a checkpoint, with its training's settings wherever the config leaves the default."""
    overrides, checkpoint = overrides or {}, Path(checkpoint).expanduser()
    cfg = load_config(config, {**overrides, "load_from": str(checkpoint)})
    meta = read_checkpoint(checkpoint)["meta"]
    if not settings.is_ours(cfg):
        if split is not None:
            raise InputError("A stock config chooses its split with test_dataloader, not with --split.")
        folders = run_folder.testing_folders(cfg.get("work_dir"), checkpoint)
        with run_folder.claimed(folders) as folder, _stock_runner(cfg, folder) as stock:
            return stock.test()
    if "format_version" in meta:
        adopt_trained_settings(cfg, meta, overrides)
    return PedestrianRunner(cfg).test(split)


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


@contextmanager
def _stock_runner(cfg: Config, folder: Path) -> Iterator[Runner]:
    cfg.work_dir = str(folder)
    if cfg.get("load_from") and "://" not in cfg.load_from:
        read_checkpoint(Path(cfg.load_from).expanduser())  # for its messages
    for note in adapt_stock_config(cfg):
        say(f"Note: {note}")
    runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    runner.register_hook(PlainCheckpointHook())
    with pending_log.sent_to(runner.logger.handlers[-1]):  # its log file
        yield runner
