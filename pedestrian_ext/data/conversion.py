"""A split as COCO JSON."""

import json
import math
from pathlib import Path
from typing import Any

from pedestrian_ext.data.annotations import ANY_CLASS, Annotations
from pedestrian_ext.files import replacing


def to_coco(split: Annotations) -> dict[str, Any]:
    """Ignore regions become ``iscrowd``. COCO has none for all classes, so each class gets a copy."""
    split.require_sizes()
    assert split.areas is not None and split.scenes is not None
    ids = _integer_ids(split.image_ids.tolist())
    images = [
        {"id": image_id, "file_name": name, "width": width, "height": height}
        | ({"scene": scene} if scene else {})
        for image_id, name, (width, height), scene in zip(
            ids, split.file_names.tolist(), split.sizes.tolist(), split.scenes.tolist(), strict=True
        )
    ]
    annotations: list[dict[str, Any]] = []
    for row, (image, label) in enumerate(zip(split.owners.tolist(), split.labels.tolist(), strict=True)):
        x1, y1, x2, y2 = split.boxes[row].tolist()
        fields = {
            "image_id": ids[image],
            "bbox": [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": round(float(split.areas[row]), 6),
            "iscrowd": int(split.ignored[row]),
        }
        if not math.isnan(split.visibility[row]):
            fields["visibility"] = float(split.visibility[row])
        if mask := split.segmentation(row):
            fields["segmentation"] = mask
        for category_id in split.category_ids if label == ANY_CLASS else [split.category_ids[label]]:
            annotations.append({"id": len(annotations) + 1, "category_id": category_id, **fields})
    categories = [{"id": i, "name": name} for i, name in zip(split.category_ids, split.classes, strict=True)]
    return {"info": {}, "categories": categories, "images": images, "annotations": annotations}


def _integer_ids(ids: list[int | str]) -> list[int]:
    """Many tools need integers. 000040 stays 40, or results for the copy would fit the wrong originals."""
    numbers = [int(i) for i in ids if isinstance(i, int) or (i.isdecimal() and len(i) < 16)]
    return numbers if len(set(numbers)) == len(ids) else list(range(1, len(ids) + 1))


def write_coco(split: Annotations, path: Path) -> None:
    text = json.dumps(to_coco(split), separators=(",", ":"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
