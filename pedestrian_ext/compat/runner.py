"""MMEngine's runner, changed so that it writes nothing until told where, and can use several CPUs."""

import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from pedestrian_ext.cores import START_METHOD
from pedestrian_ext.errors import InputError
from pedestrian_ext.logs import log_file, pending_log


class QuietRunner(Runner):
    """The stock runner makes its folder, prints its config and overwrites the dumped one as it is built."""

    def __init__(self, device: str, **arguments: Any) -> None:
        self.device = device
        with tempfile.TemporaryDirectory() as nowhere:
            name = uuid.uuid4().hex  # MMEngine would let two runners of one second share their state.
            visualizer = {"type": "Visualizer", "name": name, "save_dir": None}
            super().__init__(work_dir=nowhere, visualizer=visualizer, experiment_name=name, **arguments)

    def setup_env(self, env_cfg: dict) -> None:
        # MMEngine forces fork on the whole program, which macOS does not support. The loaders take it.
        self.start_method = env_cfg.get("mp_cfg", {}).get("mp_start_method") or START_METHOD
        env_cfg = {**env_cfg, "mp_cfg": {"mp_start_method": torch.multiprocessing.get_start_method()}}
        if self.device == "cuda":
            super().setup_env(env_cfg)
        else:
            with mock.patch("torch.cuda.set_device"):  # Every launcher calls it, even for gloo.
                super().setup_env({**env_cfg, "dist_cfg": {**env_cfg.get("dist_cfg", {}), "backend": "gloo"}})
        cv2.setNumThreads(1)

    def build_logger(self, log_level: int | str = "INFO", **_: Any) -> MMLogger:
        logger = MMLogger.get_instance(uuid.uuid4().hex, log_level=log_level)
        logger.handlers = [pending_log]
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        self.logger.info(f"Command: {sys.argv}\nConfig: {self.cfg.to_dict()}")

    def _init_model_weights(self) -> None:
        self.logger.disabled = True  # It would log two lines for every parameter.
        try:
            super()._init_model_weights()
        finally:
            self.logger.disabled = False

    def dump_config(self) -> None:
        """Left to the subclass, once it has a folder."""

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        model.to(self.device)
        if not self.distributed:
            return revert_sync_batchnorm(model)
        if self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        return MMDistributedDataParallel(
            module=model,
            device_ids=[int(os.environ["LOCAL_RANK"])] if self.device == "cuda" else None,
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    @contextmanager
    def writing_to(self, folder: Path, log_name: str, vis_backends: str | list) -> Iterator[None]:
        """Sends the log, with all that came before, and the visualiser's output to a folder."""
        self._work_dir = self._log_dir = str(folder)
        with ExitStack() as stack:
            log = (
                stack.enter_context(log_file(folder / log_name)) if self.rank == 0 else logging.NullHandler()
            )
            stack.enter_context(pending_log.sent_to(log))
            if vis_backends and self.rank == 0:
                self._open_visualiser(vis_backends)
                stack.callback(self.visualizer.close)
            yield

    def _open_visualiser(self, backends: str | list) -> None:
        listed = [backends] if isinstance(backends, str) else backends
        configs = [_backend_config(backend, Path(self.work_dir, "vis_data")) for backend in listed]
        try:
            self.visualizer = self.build_visualizer(
                {"type": "Visualizer", "name": uuid.uuid4().hex, "vis_backends": configs}
            )
            # MLflow's back end reopens each handler's stream, and later uploads files from work_dir.
            with mock.patch.object(self.logger, "handlers", []):
                self.visualizer.add_config(Config({**self.cfg.to_dict(), "work_dir": self.work_dir}))
        except (ImportError, KeyError) as error:
            raise InputError(f"vis_backends cannot be opened: {error}") from error


def _backend_config(backend: str | dict, store: Path) -> dict[str, Any]:
    config: dict[str, Any] = {"type": backend} if isinstance(backend, str) else dict(backend)
    if config["type"] != "MLflowVisBackend":
        return config
    config = {"exp_name": "pedestrian_ext", "tracking_uri": os.environ.get("MLFLOW_TRACKING_URI")} | config
    if config["tracking_uri"] is None:  # MLflow refuses the file store that MMEngine would open.
        config.update(tracking_uri=f"sqlite:///{store / 'mlflow.db'}", artifact_location=store.as_uri())
    return config
