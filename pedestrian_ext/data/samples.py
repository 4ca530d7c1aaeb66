"""Images of a split with their boxes drawn, to see that the labels were read as meant."""

from pathlib import Path

import numpy as np

from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.images import image_sizes, read_image
from pedestrian_ext.data.splits import stem
from pedestrian_ext.drawing import draw_boxes, write_image


def draw_samples(split: Annotations, folder: Path, count: int) -> list[Path]:
    """Draws up to ``count`` of the images that are present, evenly from the most crowded to the emptiest."""
    present = np.flatnonzero(image_sizes(split.image_root, split.file_names.tolist()).all(axis=1))
    ranked = present[np.argsort(-np.diff(split.starts)[present], kind="stable")]
    chosen = ranked[np.linspace(0, len(ranked) - 1, min(count, len(ranked))).round().astype(int)]
    written = []
    for rank, image in enumerate(chosen, 1):
        rows = split.rows(image)
        labels, ignored = split.labels[rows], split.ignored[rows]
        names = [
            "" if region else split.classes[label] for label, region in zip(labels, ignored, strict=True)
        ]
        captions = names if len(split.classes) > 1 else None
        drawn = draw_boxes(read_image(split.path(image)), split.boxes[rows], captions, labels, ignored)
        folder.mkdir(parents=True, exist_ok=True)
        written.append(folder / f"{rank:02d}-{stem(str(split.file_names[image]))}.jpg")
        write_image(written[-1], drawn)
    return written
