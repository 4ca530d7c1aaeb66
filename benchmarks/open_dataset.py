"""Times opening a dataset and checking its images, at first and from the cache, at two sizes.

    python benchmarks/open_dataset.py [--images 15000] [--formats crowdhuman coco ...] [--memory]

The data is generated, with CrowdHuman's 23 people to an image. Each image file is a copy of one small JPEG,
since only headers are read. Each opening is a new process; imports are not timed.
"""

import argparse
import io
import json
import multiprocessing
import os
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.images import check_images

PEOPLE, WIDTH, HEIGHT = 23, 320, 240
Scenes = dict[str, list[list[int]]]  # xywh boxes by image
Files = Iterator[tuple[str, str]]


def crowdhuman(scenes: Scenes) -> Files:
    def person(box: list[int]) -> dict[str, object]:
        return {"tag": "person", "fbox": box, "vbox": box, "hbox": box, "head_attr": {}, "extra": {"occ": 0}}

    records = ({"ID": name, "gtboxes": list(map(person, boxes))} for name, boxes in scenes.items())
    yield "annotation_val.odgt", "\n".join(map(json.dumps, records))


def coco(scenes: Scenes) -> Files:
    images = [
        {"id": i, "file_name": f"{n}.jpg", "width": WIDTH, "height": HEIGHT} for i, n in enumerate(scenes)
    ]
    rows = [
        {"id": i * PEOPLE + k, "image_id": i, "category_id": 1, "bbox": box, "area": box[2] * box[3]}
        for i, boxes in enumerate(scenes.values())
        for k, box in enumerate(boxes)
    ]
    yield (
        "val.json",
        json.dumps({"images": images, "annotations": rows, "categories": [{"id": 1, "name": "a"}]}),
    )


def widerperson(scenes: Scenes) -> Files:
    yield "val.txt", "\n".join(scenes)
    for name, boxes in scenes.items():
        rows = "".join(f"1 {x} {y} {x + w} {y + h}\n" for x, y, w, h in boxes)
        yield f"Annotations/{name}.jpg.txt", f"{len(boxes)}\n{rows}"


def voc(scenes: Scenes) -> Files:
    yield "ImageSets/Main/val.txt", "\n".join(scenes)
    for name, boxes in scenes.items():
        objects = "".join(
            f"<object><name>person</name><difficult>0</difficult><bndbox><xmin>{x}</xmin><ymin>{y}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>\n"
            for x, y, w, h in boxes
        )
        yield f"Annotations/{name}.xml", f"<annotation>{objects}</annotation>"


def yolo(scenes: Scenes) -> Files:
    for name, boxes in scenes.items():
        rows = (
            f"0 {x / WIDTH:.6f} {y / HEIGHT:.6f} {w / WIDTH:.6f} {h / HEIGHT:.6f}" for x, y, w, h in boxes
        )
        yield f"labels/val/{name}.txt", "\n".join(rows)


WRITERS = {writer.__name__: writer for writer in (crowdhuman, coco, widerperson, voc, yolo)}


def generate(root: Path, data_format: str, count: int) -> None:
    boxes = np.random.default_rng(0).integers(5, 120, (count, PEOPLE, 4)).tolist()
    scenes = {f"{number:06d}": rows for number, rows in enumerate(boxes)}
    jpeg = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg, "JPEG")
    files = {f"images/{name}.jpg": jpeg.getvalue() for name in scenes}
    files |= {name: text.encode() for name, text in WRITERS[data_format](scenes)}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def seconds_to_open(root: Path, cache: Path, count: int) -> float:
    os.environ["PEDEXT_CACHE"] = str(cache)
    start = time.perf_counter()
    split = open_dataset(root).split("val")
    check_images(split)
    assert len(split.boxes) == count * PEOPLE
    return time.perf_counter() - start


def megabytes_to_open(root: Path, cache: Path, count: int) -> float:
    tracemalloc.start()
    seconds_to_open(root, cache, count)
    return tracemalloc.get_traced_memory()[1] / 2**20


def measure(data_format: str, count: int, memory: bool) -> list[float]:
    pool = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with pool, tempfile.TemporaryDirectory() as scratch:
        root, cache = Path(scratch, "data"), Path(scratch, "cache")
        generate(root, data_format, count)
        steps = [megabytes_to_open] if memory else [seconds_to_open] * 2
        return [pool.apply(step, (root, cache, count)) for step in steps]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=15_000)
    parser.add_argument("--formats", nargs="+", choices=list(WRITERS), default=list(WRITERS))
    parser.add_argument("--memory", action="store_true", help="trace the peak of allocated memory instead")
    args = parser.parse_args()
    print(
        "format:",
        "peak MB" if args.memory else "seconds at first, then again",
        "(against a tenth of the data)",
    )
    for data_format in args.formats:
        small, large = (measure(data_format, n, args.memory) for n in (args.images // 10, args.images))
        figures = (f"{whole:.2f} ({whole / tenth:.1f}x)" for tenth, whole in zip(small, large, strict=True))
        print(f"{data_format}:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()
