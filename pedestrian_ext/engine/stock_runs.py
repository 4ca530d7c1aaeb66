"""Trains and tests a stock mmdet or MMYOLO config with its own runner, in a folder of ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmengine.config import Config
from mmengine.runner import Runner
from mmyolo.registry import RUNNERS

from pedestrian_ext.compat.stock import PlainCheckpointHook, adapt_stock_config
from pedestrian_ext.engine import run_folder
from pedestrian_ext.engine.console import say
from pedestrian_ext.errors import InputError
from pedestrian_ext.logs import pending_log
from pedestrian_ext.weights.opening import make_mmengine_read_safely
from pedestrian_ext.weights.sources import locate


def train(cfg: Config) -> Path:
    resume = cfg.get("resume", False)
    folders = run_folder.training_folders(cfg.get("work_dir"), Path(cfg.filename).stem, bool(resume))
    with run_folder.claimed(folders, resume) as folder:
        if resume:  # MMEngine would resume the pretrained file, or ignore it in an empty folder.
            cfg.resume = (folder / "last_checkpoint").exists()
            cfg.load_from = None if cfg.resume else cfg.get("load_from")
        with _runner(cfg, folder) as runner:
            runner.train()
    return folder


def test(cfg: Config, source: str) -> dict[str, float]:
    if not locate(source).is_file():  # before a folder is made beside it
        raise InputError(f"The checkpoint {source} does not exist.")
    folders = run_folder.testing_folders_of(source, cfg.get("work_dir"), Path(cfg.filename).stem)
    with run_folder.claimed(folders) as folder, _runner(cfg, folder) as runner:
        return runner.test()


@contextmanager
def _runner(cfg: Config, folder: Path) -> Iterator[Runner]:
    cfg.work_dir = str(folder)
    make_mmengine_read_safely()
    for note in adapt_stock_config(cfg):
        say(f"Note: {note}")
    runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    runner.register_hook(PlainCheckpointHook())
    with pending_log.sent_to(runner.logger.handlers[-1]):  # its log file
        yield runner
