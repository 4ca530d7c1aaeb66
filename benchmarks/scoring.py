"""Times scoring against its peers, and as the data grows, on a generated split the size of CrowdHuman's.

    python benchmarks/scoring.py peers [paper coco crowdhuman] [--images 4370]
    python benchmarks/scoring.py growth [PROTOCOL ...] [--images 4370]

The peer of ``paper`` is Ultralytics 8.3.100. Install it apart and put it on PYTHONPATH; see docs/scoring.md.
Each peer is timed from its own input form, already in memory. ``growth`` needs Linux or macOS.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from pedestrian_ext.data import Annotations
from pedestrian_ext.evaluation import PROTOCOLS, Detections, score
from pedestrian_ext.evaluation.boxes import to_xywh

WIDTH, HEIGHT = 1280, 853
DETECTIONS = 300
Job = Callable[[], dict[str, float]]


def generate(images: int) -> tuple[Annotations, Detections]:
    """About 23 people and 6 ignored boxes per image, in huddles of four, and guesses of every quality."""
    random = np.random.default_rng(0)
    counts = random.geometric(1 / 26, images) + 3
    starts = np.append(0, counts.cumsum())
    rows = int(starts[-1])
    huddles = np.arange(rows) // 4
    sizes = random.lognormal(5, 0.6, rows)[huddles, None] * random.uniform(0.8, 1.2, (rows, 1)) * [0.4, 1]
    centres = random.uniform([100, 200], [WIDTH - 100, HEIGHT - 200], (rows, 2))[huddles]
    centres += sizes * random.normal(0, [0.7, 0.1], (rows, 2))
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).round(1)
    annotations = Annotations(
        classes=("person",),
        category_ids=(1,),
        image_root=Path(),
        file_names=np.array([f"{image}.jpg" for image in range(images)]),
        image_ids=np.arange(images),
        sizes=np.tile([WIDTH, HEIGHT], (images, 1)),
        starts=starts,
        boxes=boxes.clip(0, [WIDTH, HEIGHT] * 2),
        labels=np.zeros(rows, np.int64),
        ignored=random.random(rows) < 0.21,
        visibility=random.random(rows),
    )
    owners = np.arange(images).repeat(DETECTIONS)
    aims = starts[owners] + random.integers(counts[owners])
    noise = np.where(random.random(len(aims)) < 2 * counts[owners] / DETECTIONS, 0.08, 0.4)[:, None]
    errors = noise * random.normal(size=(len(aims), 4))
    centres, sizes = centres[aims] + sizes[aims] * errors[:, :2], sizes[aims] * np.exp(errors[:, 2:])
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, [WIDTH, HEIGHT] * 2)
    scores = 0.002 + 0.99 * random.random(len(aims)) * np.exp(-20 * (errors**2).sum(axis=1))
    order = np.lexsort((-scores, owners))  # as a detector gives them
    boxes, scores = (column[order].astype(np.float32).astype(np.float64) for column in (boxes, scores))
    return annotations, Detections(owners, boxes, scores, np.zeros_like(owners))


def by_image(found: Detections) -> np.ndarray:
    return np.column_stack([found.boxes, found.scores]).reshape(-1, DETECTIONS, 5)


def ultralytics_jobs(truth: Annotations, found: Detections) -> dict[str, Job]:
    import torch
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    vars(np).setdefault("trapz", getattr(np, "trapezoid", None))  # 8.3.100 uses the name that NumPy dropped
    validator = SimpleNamespace(iouv=torch.linspace(0.5, 0.95, 10))
    people = truth.take_rows(~truth.ignored)
    targets = [torch.tensor(people.boxes[people.rows(image)]).float() for image in range(len(people))]
    guesses, labels = torch.tensor(by_image(found)[..., :4]).float(), torch.zeros(DETECTIONS)
    scores = found.scores.astype(np.float32)

    def job() -> dict[str, float]:
        hits = [
            BaseValidator.match_predictions(validator, labels, torch.zeros(len(own)), box_iou(own, boxes))
            for own, boxes in zip(targets, guesses, strict=True)
        ]
        ap = ap_per_class(torch.cat(hits).numpy(), scores, found.labels, people.labels)[5]
        return {"ap50": ap[0, 0], "ap": ap.mean()}

    return {"Ultralytics": job}


def pycocotools_jobs(truth: Annotations, found: Detections) -> dict[str, Job]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    columns = zip(truth.owners.tolist(), to_xywh(truth.boxes).tolist(), truth.ignored.tolist(), strict=True)
    labels = COCO()
    labels.dataset = {
        "images": [{"id": image} for image in range(len(truth))],
        "categories": [{"id": 1}],
        "annotations": [
            dict(id=n, image_id=image, category_id=1, bbox=box, area=box[2] * box[3], iscrowd=int(crowd))
            for n, (image, box, crowd) in enumerate(columns, start=1)
        ],
    }
    labels.createIndex()
    results = labels.loadRes(
        np.column_stack([found.images, to_xywh(found.boxes), found.scores, found.labels + 1])
    )

    def job() -> dict[str, float]:
        evaluation = COCOeval(labels, results, "bbox")
        evaluation.params.maxDets = [1000]
        evaluation.evaluate()
        evaluation.accumulate()
        precision = evaluation.eval["precision"][:, :, 0, 0, 0]
        return {"ap50": precision[0].mean(), "ap": precision.mean()}

    return {"pycocotools": job}


def mmdet_jobs(truth: Annotations, found: Detections) -> dict[str, Job]:
    import pedestrian_ext.compat  # noqa: F401

    # isort: split
    from mmdet.evaluation import CrowdHumanMetric

    rows = [
        {"tag": "mask" if ignored else "person", "fbox": box, "hbox": box}
        for box, ignored in zip(to_xywh(truth.boxes).tolist(), truth.ignored, strict=True)
    ]
    lines = [json.dumps({"ID": image, "gtboxes": rows[truth.rows(image)]}) for image in range(len(truth))]
    results = [({"ID": n, "width": WIDTH, "height": HEIGHT}, own) for n, own in enumerate(by_image(found))]
    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "val.odgt").write_text("\n".join(lines))
    metric = CrowdHumanMetric(f"{folder.name}/val.odgt")
    samples = metric.load_eval_samples(metric.results2json(results, f"{folder.name}/results"))

    def whole() -> dict[str, float]:
        with folder:
            scores = metric.compute_metrics(results)  # rounded to four places
        return {"ap50": scores["mAP"], "mr2": scores["mMR"], "ji": scores["JI"]}

    def arithmetic() -> dict[str, float]:
        counts = metric.compare(samples), int((~truth.ignored).sum()), len(truth)
        return {
            "ap50": metric.eval_ap(*counts),
            "mr2": metric.eval_mr(*counts),
            "ji": metric.eval_ji(samples),
        }

    return {"CrowdHumanMetric": whole, "the same without its trip through JSON files": arithmetic}


PEERS = {"paper": ultralytics_jobs, "coco": pycocotools_jobs, "crowdhuman": mmdet_jobs}


def timed(job: Job, repeats: int) -> tuple[float, dict[str, float]]:
    """The median time, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def against_peer(protocol: str, images: int) -> str:
    truth, found = generate(images)
    ours, scores = timed(lambda: score(truth, found, protocol)[protocol], 3)
    lines = [f"{protocol}: {(~truth.ignored).sum()} people, {len(found)} detections, {ours:.2f} s"]
    with contextlib.redirect_stdout(io.StringIO()):
        for name, job in PEERS[protocol](truth, found).items():
            theirs, expected = timed(job, 3 if protocol == "paper" else 1)
            gaps = ", ".join(f"{key} {abs(value - scores[key]):.0e}" for key, value in expected.items())
            lines.append(f"  {name}: {theirs:.2f} s, {theirs / ours:.1f}x; differences: {gaps}")
    return "\n".join(lines)


def cost(protocol: str, images: int) -> tuple[float, float]:
    """Seconds, and the megabytes by which making and scoring the data raise the process's peak."""
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    truth, found = generate(images)
    seconds, _ = timed(lambda: score(truth, found, protocol)[protocol], 3)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return seconds, grown / (1e6 if sys.platform == "darwin" else 1e3)


def growth(protocol: str, images: int) -> str:
    costs = []
    for size in (images // 10, images):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            costs.append(fresh.submit(cost, protocol, size).result())
    (seconds, memory), (more_seconds, more_memory) = costs
    return (
        f"{protocol}: {images // 10} to {images} images; {seconds:.3f} to {more_seconds:.3f} s "
        f"({more_seconds / seconds:.1f}x), {memory:.0f} to {more_memory:.0f} MB ({more_memory / memory:.1f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["peers", "growth"])
    parser.add_argument("protocols", nargs="*")
    parser.add_argument("--images", type=int, default=4370)
    args = parser.parse_args()
    measure, protocols = (against_peer, PEERS) if args.measure == "peers" else (growth, PROTOCOLS)
    for protocol in args.protocols or protocols:
        print(measure(protocol, args.images), flush=True)


if __name__ == "__main__":
    main()
