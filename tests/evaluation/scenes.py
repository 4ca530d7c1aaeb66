"""Annotations with detections: written by hand, drawn at random, or read from MOTChallenge's files."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from pedestrian_ext.data import ANY_CLASS, Annotations
from pedestrian_ext.evaluation import Detections


def annotate(images, classes=("person",), size=(640, 480)):
    """Each image is a list of (x1, y1, x2, y2[, label[, ignored[, visibility]]])."""
    rows = np.array([(*row, *(0, 0, 1)[len(row) - 4 :]) for image in images for row in image], float)
    rows = rows.reshape(-1, 7)
    return Annotations(
        classes=tuple(classes),
        category_ids=tuple(range(1, len(classes) + 1)),
        image_root=Path("images"),
        file_names=np.array([f"{n:06}.jpg" for n in range(1, len(images) + 1)]),
        image_ids=np.arange(1, len(images) + 1),
        sizes=np.tile(size, (len(images), 1)),
        starts=np.cumsum([0, *map(len, images)]),
        boxes=rows[:, :4],
        labels=rows[:, 4].astype(np.int64),
        ignored=rows[:, 5] > 0,
        visibility=rows[:, 6],
    )


def detect(images):
    """Each image is a list of (x1, y1, x2, y2, score[, label])."""
    rows = np.array([(n, *row, 0)[:7] for n, image in enumerate(images) for row in image], float)
    rows = rows.reshape(-1, 7)
    return Detections(rows[:, 0].astype(np.int64), rows[:, 1:5], rows[:, 5], rows[:, 6].astype(np.int64))


def crowd(seed, images=30, classes=("person",), grid=0, tied=False):
    """Huddles of people, some past the edge, with ignore regions, repeats, strays and empty images.

    ``grid`` snaps boxes to that many pixels, so that overlaps tie and fall exactly on thresholds.
    """
    random = np.random.RandomState(seed)  # unlike default_rng, its stream never changes

    def box(centre, size):
        corners = np.concatenate([centre - size / 2, centre + size / 2])
        return (corners / grid).round() * grid + [0, 0, grid, grid] if grid else corners.round(2)

    truth, found = [[] for _ in range(images)], [[] for _ in range(images)]
    for rows, guesses in zip(truth, found, strict=True):
        for _ in range(random.randint(5)):
            spot, height = random.uniform([0, 0], [640, 480]), np.exp(random.uniform(2.8, 5.3))
            if random.rand() < 0.3:
                rows.append((*box(spot, height * random.uniform(0.5, 2, 2)), ANY_CLASS, 1))
            for _ in range(random.randint(1, 9)):
                size = height * random.uniform(0.8, 1.2) * np.array([0.4, 1])
                centre, label = spot + size * random.normal(0, [0.6, 0.1]), random.randint(len(classes))
                rows.append((*box(centre, size), label, random.rand() < 0.1, random.randint(2, 21) / 20))
                for noise in random.uniform(0.01, 0.25, random.randint(4)):
                    shift, stretch = random.normal(0, noise, (2, 2))
                    guess = box(centre + size * shift, size * np.exp(stretch))
                    guesses.append((*guess, random.uniform(0.3, 1) * (1 - 3 * noise), label))
        for _ in range(random.randint(3)):
            stray = box(random.uniform(-20, 660, 2), random.uniform(10, 90, 2))
            guesses.append((*stray, random.rand() ** 3, random.randint(len(classes))))
        if random.rand() < 0.05:
            guesses.clear()
    annotations, detections = annotate(truth, classes), detect(found)
    annotations = replace(annotations, image_ids=random.permutation(images) * 3 + 1)
    return annotations, replace(detections, scores=detections.scores.round(1)) if tied else detections


def mot(folder):
    """A sequence's public detections against its labels, for the frames that have labels."""
    labels, found = (np.loadtxt(folder / name, delimiter=",") for name in ("gt/gt.txt", "det/det.txt"))
    for table in (labels, found):
        table[:, 4:6] += table[:, 2:4]
    has_visibility, frames = labels.shape[1] == 9, np.unique(labels[:, 0])
    truth = [
        [(*row[2:6], 0, not row[6], row[8] if has_visibility else 1) for row in labels[labels[:, 0] == frame]]
        for frame in frames
    ]
    size = (
        (1920, 1080) if "MOT17-04" in folder.name else (1224, 370) if "KITTI" in folder.name else (640, 480)
    )
    return annotate(truth, size=size), detect([found[found[:, 0] == frame, 2:7] for frame in frames])


def coco_content(annotations):
    """The annotations in COCO's form. A region for any class becomes a crowd of each."""
    ids, rows = annotations.image_ids.tolist(), []
    for row, (x1, y1, x2, y2) in enumerate(annotations.boxes.tolist()):
        width, height = round(x2 - x1, 9), round(y2 - y1, 9)
        for label, category in enumerate(annotations.category_ids):
            if annotations.labels[row] in (label, ANY_CLASS):
                record = {"id": len(rows) + 1, "image_id": ids[annotations.owners[row]]}
                record |= {"category_id": category, "bbox": [x1, y1, width, height], "area": width * height}
                rows.append(record | {"iscrowd": int(annotations.ignored[row])})
    images = zip(ids, annotations.file_names.tolist(), annotations.sizes.tolist(), strict=True)
    categories = zip(annotations.category_ids, annotations.classes, strict=True)
    return {
        "images": [{"id": i, "file_name": name, "width": w, "height": h} for i, name, (w, h) in images],
        "annotations": rows,
        "categories": [{"id": i, "name": name} for i, name in categories],
    }


def save_json(path, content):
    path.write_text(json.dumps(content), encoding="utf-8")
    return path
