"""The protocols as an MMEngine metric."""

import pedestrian_ext.compat  # noqa: F401

# isort: split
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmyolo.registry import METRICS

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.boxes import Indices
from pedestrian_ext.evaluation.curves import Scores
from pedestrian_ext.evaluation.detections import Detections
from pedestrian_ext.evaluation.scoring import checked, default_protocols, known_protocols, score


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
        if annotations is None and data_root is not None:
            from pedestrian_ext.data import open_dataset

            dataset = open_dataset(data_root, **dataset_options)
            annotations, own = dataset.split(split), dataset.protocol
        elif annotations is None or data_root is not None or dataset_options:
            raise InputError("Give PedestrianMetric either data_root and its options, or annotations alone.")
        self.annotations = annotations
        self.protocols = default_protocols(own) if protocols is None else known_protocols(protocols)
        self.scores: dict[str, Scores] = {}
        self.detections: Detections | None = None
        self._labels_by_name = data_root is not None
        self._images = {str(image_id): n for n, image_id in enumerate(annotations.image_ids.tolist())}

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            image = self._images.get(str(sample["img_id"]))
            if image is None:
                raise InputError(
                    f"The data loader gave image {sample['img_id']!r}, which is not in PedestrianMetric's "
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
        self.detections = checked(self.annotations, Detections(owners, boxes, scores, self._ours(labels)))
        protocols = self.protocols if self.annotations.labelled else ()
        self.scores = score(self.annotations, self.detections, protocols, curves=True) if protocols else {}
        return flat(self.scores)

    def _ours(self, labels: Indices) -> Indices:
        """The labels of a stock dataset, which index its own list of classes, as labels of ours."""
        return labels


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
