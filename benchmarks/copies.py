"""The same images for every trainer."""

import json
import os
import shutil
from pathlib import Path

from pedestrian_ext.data import open_dataset


def write_copies(data: str, folder: Path, **counts: int | None) -> dict:
    """Writes ``train`` and ``val`` images, evenly spaced or repeated, in COCO's layout and Ultralytics'."""
    dataset = open_dataset(data).for_training()
    categories = [{"id": label, "name": name} for label, name in enumerate(dataset.classes)]
    (folder / "coco/images").mkdir(parents=True)
    for name in "val", "train":
        split, images, annotations = dataset.split(name), [], []
        count = counts.get(name) or len(split)
        for kind in "images", "labels":
            (folder / "yolo" / kind / name).mkdir(parents=True)
        for index in range(count):
            image = index * len(split) // count
            file = f"{name}{index}{split.path(image).suffix}"
            os.link(
                shutil.copy(split.path(image), folder / "coco/images" / file),
                folder / "yolo/images" / name / file,
            )
            size, rows, lines = split.sizes[image], split.rows(image), []
            images.append({"id": index, "file_name": file, "width": int(size[0]), "height": int(size[1])})
            corners = split.boxes[rows].reshape(-1, 2, 2).clip(0, size)
            for label, (near, far), ignored in zip(
                split.labels[rows], corners, split.ignored[rows], strict=True
            ):
                box = {"bbox": [*near, *(far - near)], "area": (far - near).prod(), "iscrowd": int(ignored)}
                annotations.append(
                    {"id": len(annotations), "image_id": index, "category_id": max(int(label), 0), **box}
                )
                if not ignored:  # Ultralytics has no ignore regions.
                    lines.append(" ".join(map(str, [label, *(near + far) / 2 / size, *(far - near) / size])))
            (folder / "yolo/labels" / name / f"{name}{index}.txt").write_text("\n".join(lines))
        content = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"coco/{name}.json").write_text(json.dumps(content))
    layout = {
        "path": str(folder / "yolo"),
        "train": "images/train",
        "val": "images/val",
        "names": dataset.classes,
    }
    (folder / "data.yaml").write_text(json.dumps(layout))
    return {
        "coco": str(folder / "coco"),
        "yaml": str(folder / "data.yaml"),
        "classes": dataset.classes,
        "images": count,
    }
