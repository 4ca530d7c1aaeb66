"""Small datasets written for a test, and a plain view of what was read."""

import json

import numpy as np
from PIL import Image

from pedestrian_ext.data import ANY_CLASS


def write(root, files):
    """Each value is text, bytes, an image's (width, height), or else data for JSON."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("RGB", content).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def picture(seed, size=(160, 120)):
    coarse = np.random.default_rng(seed).integers(0, 256, (18, 24, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def coco(images, classes=("person",), size=(100, 50)):
    """``images`` maps a file name to its annotations, which default to one box of the first class."""
    rows = [(image_id, row) for image_id, own in enumerate(images.values(), 1) for row in own]
    return {
        "images": [
            {"id": image_id, "file_name": name, "width": size[0], "height": size[1]}
            for image_id, name in enumerate(images, 1)
        ],
        "annotations": [
            {"id": number, "image_id": image_id, "category_id": 1, "bbox": [10, 10, 20, 30], **row}
            for number, (image_id, row) in enumerate(rows, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
    }


def voc(*objects, filename="a.jpg", size=(100, 50)):
    """Each object is (name, (xmin, ymin, xmax, ymax)), with its difficult flag third if it has one."""
    lines = [f"<annotation><filename>{filename}</filename>"]
    lines += [f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box, *difficult in objects:
        corners = "".join(
            f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        flags = "".join(f"<difficult>{flag}</difficult>" for flag in difficult)
        lines.append(f"<object><name>{name}</name>{flags}<bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def rows_of(annotations):
    """(class, box, ignored) for each row, with None for the class of a region that all ignore."""
    columns = (annotations.labels, annotations.boxes.round(6), annotations.ignored)
    return [
        (None if label == ANY_CLASS else annotations.classes[label], box, ignored)
        for label, box, ignored in zip(*(column.tolist() for column in columns), strict=True)
    ]
