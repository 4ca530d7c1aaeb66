"""A checkpoint, run by PyTorch through the same ``test_step`` that scoring calls."""

import pedestrian_ext.models  # noqa: F401

# isort: split
import copy
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmyolo.registry import MODELS

from pedestrian_ext.compat.plain import nested_dicts
from pedestrian_ext.compat.sealed import Refused, sealed
from pedestrian_ext.engine import faults, settings
from pedestrian_ext.engine.checkpoints import load_exactly, read_checkpoint
from pedestrian_ext.engine.machine import choose_device
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.imports import imported
from pedestrian_ext.inference.network import Card, Found, Prepared, threshold_for
from pedestrian_ext.models.heads.detections import TestConfig
from pedestrian_ext.models.layout import use_channels_last
from pedestrian_ext.suppression import is_plain_nms

NO_LIMIT = 10**7


class TorchNetwork:
    threaded = False

    def __init__(
        self,
        path: Path,
        threshold: float | None = None,
        nms_iou: float | None = None,
        device: str | None = None,
        imports: Sequence[str | Path] = (),
    ) -> None:
        self.device = _device(device)
        self.batch_pixels = 640 * 640 * (1 if self.device.type == "cpu" else 16)
        checkpoint = read_checkpoint(path)
        if "model" not in checkpoint["meta"].get("config", ()):
            raise InputError(
                f"{path} does not say which model its weights are for. Use a checkpoint that pedext train "
                "wrote from one of this package's configs, or one from pedext convert."
            )
        self._modules = [imported(module) for module in imports]
        self._lock = threading.Lock()  # Models keep state between calls, such as the last input's grid.
        with faults.blamed_on(f"The model in {path} cannot be built"):
            self.card = _card(checkpoint["meta"])
            self.threshold = threshold_for(self.card, threshold)
            self.model = self._build(checkpoint["meta"]["config"]["model"], nms_iou, path)
        load_exactly(self.model, checkpoint["state_dict"], path)
        use_channels_last(self.model)
        self.model.to(self.device).eval()

    def _build(self, stored: dict, nms_iou: float | None, path: Path) -> BaseModel:
        cfg = ConfigDict(copy.deepcopy(stored))
        settings.set_class_count(cfg, tuple(self.card.classes))
        test_cfg = ConfigDict(copy.deepcopy(self.card.settings["config"]["model"]["test_cfg"]))
        # Models keep what is above their threshold, and we keep what equals ours too.
        test_cfg.update(score_thr=self.threshold * (1 - 1e-6), max_per_img=NO_LIMIT)
        if "nms_pre" in test_cfg:
            test_cfg.nms_pre = NO_LIMIT
        if nms_iou is not None and self.card.nms_iou is not None:
            test_cfg.nms.iou_threshold = nms_iou
        cfg.test_cfg = test_cfg
        try:
            with sealed(cfg, self._modules), torch.random.fork_rng(devices=[]):
                return MODELS.build(cfg)
        except Refused as refusal:
            raise InputError(
                f"{path} asks for '{refusal}', which is not a known part of a network, and a checkpoint may "
                "not import code. If the part is your own, name its module with --import FILE, or in Python "
                "with imports=[FILE]. A run keeps a copy in its folder 'modules'."
            ) from None

    def obstacle(self) -> str | None:
        """Why a graph and our own NMS could not stand in for this model."""
        if not hasattr(self.model, "candidates"):
            return f"it is a {type(self.model).__name__}, and only the YOLO models and RTMDet can be"
        nms = self.card.settings["config"]["model"]["test_cfg"].get("nms", {})
        if not is_plain_nms(nms):
            return f"its NMS is not the plain one: {nms}"
        return None

    def __call__(self, batch: Sequence[Prepared], one_core: bool = False) -> list[Found]:
        inputs = torch.from_numpy(np.stack([image.pixels for image in batch])).permute(0, 3, 1, 2)
        samples = [DetDataSample(metainfo=image.meta) for image in batch]
        # As in scoring: cuDNN would otherwise round to TF32.
        with self._lock, torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            outputs = self.model.test_step({"inputs": inputs, "data_samples": samples})
        return [self._found(output.pred_instances) for output in outputs]

    def _found(self, instances: Any) -> Found:
        found = Found(*(instances[key].cpu().numpy() for key in ("bboxes", "scores", "labels")))
        order = np.argsort(-found.scores, kind="stable")
        return found.take(order[found.scores[order] >= self.threshold])


def _card(meta: dict[str, Any]) -> Card:
    config, val = meta["config"], meta.get("val") or {}
    classes = list(meta["dataset_meta"]["classes"])
    test_cfg = config["model"].get("test_cfg") or vars(TestConfig())
    nms = test_cfg.get("nms") or {}
    limits = [part.get("num_queries") for _, part in nested_dicts(config["model"], "")]
    limits.append(config["model"].get("test_proposals", {}).get("max_per_img"))
    # No folder's name goes into a file that is made to be handed on.
    kept = [key for key in ("protocols", *settings.DATASET) if key in config and key not in settings.PATHS]
    return Card(
        classes=classes,
        category_ids=list(meta["dataset_meta"].get("category_ids") or range(1, len(classes) + 1)),
        img_size=config["img_size"],
        threshold=val.get("coco/threshold", val.get("paper/threshold")),
        nms_iou=nms.get("iou_threshold"),
        class_agnostic=nms.get("class_agnostic", False),
        multi_label=test_cfg.get("multi_label", True),
        settings={
            "config": {key: config[key] for key in kept} | {"model": {"test_cfg": test_cfg}},
            "dataset": {"splits": (meta.get("dataset") or {}).get("splits")},
        },
        capacity=min(filter(None, limits), default=None),
    )


def _device(wanted: str | None) -> torch.device:
    kind, _, index = (wanted or "").partition(":")
    if kind not in ("", "cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"The device must be cpu, cuda or cuda:N, not {wanted!r}.")
    kind = choose_device(kind or None)
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"There is no {wanted}. PyTorch finds {torch.cuda.device_count()} GPUs.")
    return torch.device(wanted or kind)
