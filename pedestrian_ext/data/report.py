"""What ``pedext data`` says about a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.dataset import Dataset, summary
from pedestrian_ext.data.duplicates import picture_hashes, shared_pictures
from pedestrian_ext.data.images import image_problems, image_sizes, read_image
from pedestrian_ext.data.problems import Problem, refuse, summarise
from pedestrian_ext.errors import InputError


def examine(dataset: Dataset, split_names: Sequence[str]) -> dict[str, Any]:
    """Counts and problems of the given splits, as plain JSON values."""
    parts = {name: dataset.inspect(name) for name in split_names}
    splits = {name: part.annotations for name, part in parts.items()}
    problems = [problem for part in parts.values() for problem in part.problems]
    if not any(map(len, splits.values())):
        refuse(list(dict.fromkeys(problems)))
        raise InputError(f"{dataset.root} has no images in {', '.join(split_names)}. Check the path.")
    hashes = {name: picture_hashes(split) for name, split in splits.items()}
    for name, split in splits.items():
        problems += [*image_problems(split), *_damaged_images(split, hashes[name]), *_odd_boxes(split)]
    problems = list(dict.fromkeys([*problems, *shared_pictures(splits, hashes)]))
    counts = {name: {**summary(split), **_statistics(split)} for name, split in splits.items()}
    return {
        "format": dataset.format,
        **{key: sum(split[key] for split in counts.values()) for key in ("images", "boxes", "ignored")},
        "protocol": dataset.protocol,
        "label_policy": dataset.label_policy,
        "split_policy": dataset.split_policy,
        "classes": list(dataset.classes),
        "splits": counts,
        "notes": dataset.choices,
        "problems": [{"kind": p.kind, "message": p.message, "blocks": p.blocks} for p in problems],
    }


def _statistics(split: Annotations) -> dict[str, Any]:
    targets = split.take_rows(~split.ignored)
    per_class = np.bincount(targets.labels, minlength=len(split.classes)).tolist()
    return {
        "boxes_per_class": dict(zip(split.classes, per_class, strict=True)),
        "images_without_boxes": int((np.diff(targets.starts) == 0).sum()),
        "boxes_per_image": _spread(np.diff(targets.starts)),
        "heights": _spread(targets.boxes[:, 3] - targets.boxes[:, 1]),
    }


def _spread(values: NDArray) -> dict[str, float] | None:
    if not len(values):
        return None
    figures = [values.mean(), *np.percentile(values, [0, 10, 50, 90, 100])]
    return dict(
        zip(("mean", "min", "p10", "median", "p90", "max"), np.round(figures, 1).tolist(), strict=True)
    )


def _damaged_images(split: Annotations, hashes: NDArray[np.int64]) -> Iterator[Problem]:
    """Images whose header is sound, but not the rest."""
    has_header = image_sizes(split.image_root, split.file_names.tolist()).all(axis=1)
    for image in np.flatnonzero(has_header & ~hashes.any(axis=1)).tolist():
        try:
            read_image(split.path(image))
        except InputError as error:
            yield Problem("unreadable-image", str(error))


def _odd_boxes(split: Annotations) -> Iterator[Problem]:
    owners = split.owners
    sizes = split.sizes[owners]
    outside = ((split.boxes[:, :2] >= sizes) | (split.boxes[:, 2:] <= 0)).any(axis=1) & sizes.all(axis=1)
    repeated = np.ones(len(owners), bool)
    repeated[
        np.unique(np.column_stack([owners, split.labels, split.boxes]), axis=0, return_index=True)[1]
    ] = False
    for kind, rows, fault in (
        ("box-outside-image", outside, "lies wholly outside the image"),
        ("repeated-box", repeated & sizes.all(axis=1), "is given twice"),
    ):
        for row in np.flatnonzero(rows & ~split.ignored).tolist():
            box = split.boxes[row].round(1).tolist()
            yield Problem(kind, f"{split.path(owners[row])}: the box {box} {fault}.", blocks=False)


def as_text(report: Mapping[str, Any]) -> str:
    settings = ("format", "label_policy", "split_policy", "protocol")
    lines = [", ".join(f"{key.replace('_', ' ')}: {report[key]}" for key in settings if report[key])]
    lines += [f"note: {note}" for note in report["notes"]]
    for name, split in report["splits"].items():
        boxes = (
            f"{split['boxes']:,} boxes, {split['ignored']:,} ignored" if split["labelled"] else "no labels"
        )
        lines += ["", f"{name}: {split['images']:,} images, {boxes}"]
        if split["boxes"]:
            per_image, heights = split["boxes_per_image"], split["heights"]
            lines += [
                "  " + ", ".join(f"{label}: {n:,}" for label, n in split["boxes_per_class"].items() if n),
                f"  per image: mean {per_image['mean']:g}, most {per_image['max']:g}, "
                f"none in {split['images_without_boxes']:,}",
                f"  height in pixels: median {heights['median']:g}, "
                f"80% from {heights['p10']:g} to {heights['p90']:g}",
            ]
    problems = [Problem(**problem) for problem in report["problems"]]
    for title, blocks in (("Problems that stop training:", True), ("Warnings:", False)):
        if found := summarise([problem for problem in problems if problem.blocks == blocks]):
            lines += ["", title, *(f"  {line}" for line in found)]
    return "\n".join(lines if problems else [*lines, "", "No problems found."])
