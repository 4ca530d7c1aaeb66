"""The protocols as an MMEngine metric."""

import pedestrian_ext.compat  # noqa: F401

# isort: split
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmengine.registry import METRICS as ROOT_METRICS
from mmyolo.registry import METRICS

from pedestrian_ext.data import ANY_CLASS, Annotations, open_dataset
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.curves import Scores
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.results import ImageIndex
from pedestrian_ext.evaluation.scoring import checked, default_protocols, known_protocols, score


@ROOT_METRICS.register_module()  # so that a config in mmdet's scope finds it under the same name
@METRICS.register_module()
class PedestrianMetric(BaseMetric):
    """Scores validation by our protocols, under keys such as ``coco/ap`` and ``widerperson/hard/ap50``.

    Give either ``data_root`` (a dataset's folder or annotation file) with ``split`` and any keyword of
    ``open_dataset``, or ready ``annotations``, whose classes the model's labels then index.
    After an evaluation, the main process keeps the nested ``scores`` and the ``detections``.
    """

    default_prefix = ""  # each key already begins with its protocol

    def __init__(
        self,
        data_root: str | None = None,
        split: str = "val",
        protocols: str | Sequence[str] | None = None,
        annotations: Annotations | None = None,
        collect_device: str = "cpu",
        prefix: str | None = None,
        **dataset_options: Any,
    ) -> None:
        super().__init__(collect_device, prefix)
        own = None
        self._coco_file: Path | None = None
        if annotations is None and data_root is not None:
            dataset = open_dataset(data_root, **dataset_options)
            # A stock config's annotation file is its whole validation set, whatever the file is called.
            if split == "val" and Path(data_root).is_file():
                split = "all" if dataset.unsplit else dataset.test_split_name
            annotations, own = dataset.split(split), dataset.protocol
            self._coco_file = dataset.coco_file(split)
        elif annotations is None or data_root is not None or dataset_options:
            raise InputError("Give PedestrianMetric either data_root and its options, or annotations alone.")
        self.annotations = annotations
        self.protocols = default_protocols(own) if protocols is None else known_protocols(protocols)
        self.scores: dict[str, Scores] = {}
        self.detections: Detections | None = None
        self._data_root = data_root
        self._images = ImageIndex(annotations)

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            # The loader may read a converted copy of the labels, with its own ids and its own folders.
            image_id, path = str(sample["img_id"]), str(sample.get("img_path") or "")
            image = self._images[image_id, path]
            if image < 0:
                image = self._images[image_id, Path(path).name]
            if image < 0:
                raise InputError(
                    f"The data loader gave image {path or image_id}, which is not in PedestrianMetric's "
                    "split. Give both the same annotations and split."
                )
            found = sample["pred_instances"]
            boxes, scores = (found[key].detach().cpu().double().numpy() for key in ("bboxes", "scores"))
            self.results.append((image, boxes, scores, found["labels"].cpu().numpy()))

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        # A distributed sampler repeats some images to give every process as many.
        once = {result[0]: result[1:] for result in reversed(results)}
        images = range(len(self.annotations))
        if missing := [image for image in images if image not in once]:
            raise InputError(
                f"{len(missing)} of the split's {len(images)} images were never predicted, such as "
                f"{self.annotations.file_names[missing[0]]}. Give the data loader the whole split, with no "
                "filter and without drop_last."
            )
        boxes, scores, labels = map(np.concatenate, zip(*(once[image] for image in images), strict=True))
        owners = np.repeat(images, [len(once[image][1]) for image in images])
        annotations, found = self.annotations, Detections(owners, boxes, scores, labels)
        if self._data_root is not None and (self.dataset_meta or {}).get("classes"):
            annotations, found = self._from_stock_labels(found, Path(self._data_root))
        self.detections = checked(annotations, found)
        self.scores = score(annotations, found, self.protocols, curves=True) if annotations.labelled else {}
        for protocol, result in self.scores.items():
            for note in result.get("notes", ()):
                print_log(f"{protocol}: {note}", "current")
        return flat(self.scores)

    def _from_stock_labels(self, found: Detections, data_root: Path) -> tuple[Annotations, Detections]:
        """Translates labels that index a stock dataset's classes, and scores only the classes that it has."""
        annotations, listed = self.annotations, self.dataset_meta["classes"]
        names = listed = [listed] if isinstance(listed, str) else list(listed)
        if self._coco_file:
            # mmdet's CocoDataset numbers the listed classes in the order of the file, not of the list.
            content = msgspec.json.decode(self._coco_file.read_text(encoding="utf-8-sig"), type=_CocoFile)
            names = [category["name"] for category in content.categories if category["name"] in listed]
        source = annotations.source.classes if annotations.source else ()
        ours = dict(zip(source, annotations.source_labels, strict=True))
        ours |= {name: label for label, name in enumerate(annotations.classes)}
        table = np.array([*(ours.get(name, -1) for name in names), -1])
        if table.max() < 0:
            raise InputError(
                f"The dataset's classes ({', '.join(listed)}) include none of those in {data_root} "
                f"({', '.join(annotations.classes)}). Correct metainfo['classes']."
            )
        labels = table[np.minimum(found.labels, len(names))]
        if lost := np.count_nonzero(labels < 0):
            message = f"{lost} detections are of classes that {data_root} lacks, and are not scored."
            print_log(message, "current", logging.WARNING)

        def narrowed(view: Annotations) -> Annotations:
            return view.take_rows(np.isin(view.labels, [*table, ANY_CLASS]))

        annotations = replace(
            narrowed(annotations), unabridged=narrowed(annotations.unabridged or annotations)
        )
        return annotations, replace(found, labels=labels)[labels >= 0]


class _CocoFile(msgspec.Struct):
    categories: list[dict[str, Any]]


def flat(scores: Mapping[str, Scores]) -> dict[str, float]:
    """The defined scores of each protocol and its subsets, for logs and for choosing a checkpoint."""
    entries = dict(scores)
    for protocol, result in scores.items():
        entries |= {f"{protocol}/{name}": entry for name, entry in result.get("subsets", {}).items()}
    return {
        f"{name}/{key}": value
        for name, entry in entries.items()
        for key, value in entry.items()
        if isinstance(value, float)
    }
