"""Scores an exported model as ``pedext test`` scores a checkpoint."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from pedestrian_ext.bars import Bar
from pedestrian_ext.data import Annotations
from pedestrian_ext.data.images import check_images
from pedestrian_ext.engine import run_folder, settings
from pedestrian_ext.engine.checkpoints import check_classes
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.outcome import note_other_splits, say_scores, write_predictions, write_scores
from pedestrian_ext.engine.runner import dataset_of
from pedestrian_ext.engine.trained_settings import adopt_trained_settings
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation import Detections, default_protocols, score
from pedestrian_ext.evaluation.metric import flat
from pedestrian_ext.inference.detector import Detector
from pedestrian_ext.inference.network import model_file
from pedestrian_ext.inference.runtimes import Exported, open_exported
from pedestrian_ext.models.heads.detections import TestConfig
from pedestrian_ext.suppression import is_plain_nms

SCORED_FROM = TestConfig.score_thr


def detect_split(detector: Detector, split: Annotations, most: int = TestConfig.max_per_img) -> Detections:
    check_images(split)
    if isinstance(detector.network, Exported):
        detector.network.most = most
    stream = detector.stream(map(split.path, range(len(split))))
    results = [found.take(slice(most)) for found in Bar(stream, "Scoring", len(split))]
    images = np.repeat(np.arange(len(split)), [len(found.scores) for found in results])
    return Detections(images, *map(np.concatenate, zip(*results, strict=True)))


def test_exported(
    cfg: Config, model: str | Path, overridden: Collection[str] = (), split: str | None = None
) -> dict[str, float]:
    """The config gives the data and the rules of scoring; the file gives the network."""
    path = model_file(model)
    if not settings.is_ours(cfg):
        raise InputError(f"{path} is an exported model, which a stock config cannot test. Use one of ours.")
    card = open_exported(path).card
    trained: dict[str, Any] = {**card.settings["config"], "img_size": card.img_size}
    adopt_trained_settings(cfg, {**card.settings, "config": trained}, overridden)
    dataset, rules = dataset_of(cfg), TestConfig(**cfg.model.get("test_cfg", {}))
    if not is_plain_nms(rules.nms):
        raise InputError(f"An exported model takes only plain NMS, not {rules.nms}. Test the checkpoint.")
    check_classes({"dataset_meta": {"classes": card.classes}}, dataset.classes, path)
    split = split or dataset.test_split_name
    annotations = dataset.split(split)
    detector = Detector(path, rules.score_thr, cfg.img_size, cfg.device, nms_iou=rules.nms["iou_threshold"])
    agnostic = rules.nms.get("class_agnostic", False)
    detector.network.card = replace(card, multi_label=rules.multi_label, class_agnostic=agnostic)
    note_other_splits(card.settings["dataset"], dataset)
    for note in dataset.notes:
        say(f"Note: {note}")

    with run_folder.claimed(run_folder.testing_folders(cfg.work_dir, path)) as folder:
        found = detect_split(detector, annotations, rules.max_per_img)
        protocols = cfg.protocols or default_protocols(dataset.protocol)
        metrics = score(annotations, found, protocols, curves=True) if annotations.labelled else {}
        write_predictions(folder, dataset, annotations, found)
        write_scores(folder, cfg, dataset, split, metrics, checkpoint=str(path.absolute()))
    say_scores(metrics, split, folder)
    return flat(metrics)
