"""What the commands that take a config do, for use in Python too."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from mmyolo.registry import MODELS, RUNNERS

from pedestrian_ext.compat.stock import PlainCheckpointHook, adapt_stock_config, open_checkpoints_with
from pedestrian_ext.engine import faults, run_folder, settings
from pedestrian_ext.engine.checkpoints import write_checkpoint
from pedestrian_ext.engine.configs import load_config
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.runner import PedestrianRunner, dataset_of, testing_folders
from pedestrian_ext.engine.trained_settings import adopt_network_settings, adopt_trained_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.network import is_exported
from pedestrian_ext.logs import pending_log
from pedestrian_ext.models.complexity import count_gflops, count_parameters
from pedestrian_ext.weights.class_rows import classes_in
from pedestrian_ext.weights.loading import load_whole, unnamed_classes
from pedestrian_ext.weights.needs import meet_needs, needs_of, with_settings
from pedestrian_ext.weights.opening import open_weights
from pedestrian_ext.weights.reading import as_checkpoint, read_foreign
from pedestrian_ext.weights.sources import locate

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
    overrides, source = overrides or {}, str(checkpoint)
    if Path(source).expanduser().exists() and is_exported(source):
        from pedestrian_ext.inference.scoring import test_exported

        return test_exported(load_config(config, overrides), source, overrides, split)
    cfg = load_config(config, overrides, {"load_from": source})
    if not settings.is_ours(cfg):
        if split is not None:
            raise InputError("A stock config chooses its split with test_dataloader, not with --split.")
        if not locate(source).is_file():  # before a folder is made beside it
            raise InputError(f"The checkpoint {source} does not exist.")
        with run_folder.claimed(testing_folders(cfg, source)) as folder, _stock_runner(cfg, folder) as stock:
            return stock.test()
    weights = open_weights(source)
    adopt_trained_settings(cfg, {**weights.meta, "config": weights.config}, overrides)
    return PedestrianRunner(cfg, weights).test(split)


def convert(
    config: str | Path, source: str | Path, out: str | Path, overrides: dict[str, Any] | None = None
) -> Path:
    """Writes any weights of a config's model as a checkpoint of ours.

    It has the classes of ``data_root``, or else those named in ``classes``, or else all of the file's.
    """
    overrides, out = overrides or {}, Path(out).expanduser()
    if out.exists():
        raise InputError(f"{out} exists already. Remove it, or choose another --out.")
    cfg = load_config(config, overrides, {"load_from": str(source)})
    if not settings.is_ours(cfg):
        raise InputError(f"{config} is a stock config. Name the shipped config of the same model.")
    weights = open_weights(str(source))
    adopt_network_settings(cfg, weights.config, overrides)
    settings.check_settings(cfg)
    if cfg.data_root is not None:
        classes = dataset_of(cfg).classes
    elif cfg.classes is not None:
        classes = (cfg.classes,) if isinstance(cfg.classes, str) else tuple(map(str, cfg.classes))
        cfg.classes = None  # Any dataset that it is tested on has names of its own.
    else:
        classes = tuple(name for name in dict.fromkeys(classes_in(weights)) if name != "N/A")
    if not classes:
        raise unnamed_classes(weights)
    settings.set_class_count(cfg.model, classes)
    needed = meet_needs(cfg.model, needs_of(weights, classes))
    init_default_scope(cfg.default_scope)
    with faults.blamed_on("The model cannot be built"):
        model = MODELS.build(copy.deepcopy(cfg.model))
    load_whole(model, weights, classes)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, model, {"config": cfg.to_dict(), "dataset_meta": {"classes": classes}})
    names = ", ".join(classes) if len(classes) <= 10 else f"{len(classes)} classes"
    say(f"Wrote a detector of {names} at {cfg.img_size} px to {out}{with_settings(needed)}.")
    return out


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
    open_checkpoints_with(lambda source: as_checkpoint(read_foreign(locate(source)), source))
    for note in adapt_stock_config(cfg):
        say(f"Note: {note}")
    runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    runner.register_hook(PlainCheckpointHook())
    with pending_log.sent_to(runner.logger.handlers[-1]):  # its log file
        yield runner
