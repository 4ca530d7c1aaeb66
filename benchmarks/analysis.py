"""Times ``pedext analyze --no-model`` on a generated split the size of CrowdHuman's, and the simulations.

    python benchmarks/analysis.py [--images 4370]

The detections are those of benchmarks/scoring.py, and every image is a link to one JPEG. Needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from multiprocessing import Process
from pathlib import Path

import numpy as np
from scoring import HEIGHT, WIDTH, generate

from pedestrian_ext.cli import main as pedext
from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.data.weather import add_fog, darken
from pedestrian_ext.evaluation import write_results
from pedestrian_ext.evaluation.boxes import to_xywh


def write_run(folder: Path, images: int) -> None:
    truth, found = generate(images)
    picture = next(write_dataset(folder / "one", 1, 1, (WIDTH, HEIGHT), people=25).rglob("*.jpg"))
    (folder / "data" / "images").mkdir(parents=True)
    for name in truth.file_names:
        os.link(picture, folder / "data" / "images" / name)
    rows = zip(truth.owners.tolist(), to_xywh(truth.boxes).tolist(), truth.ignored.tolist(), strict=True)
    content = {
        "images": [dict(id=n, file_name=f"{n}.jpg", width=WIDTH, height=HEIGHT) for n in range(images)],
        "categories": [dict(id=1, name="person")],
        "annotations": [
            dict(id=n, image_id=image, category_id=1, bbox=box, iscrowd=int(ignored))
            for n, (image, box, ignored) in enumerate(rows, start=1)
        ],
    }
    (folder / "data" / "val.json").write_text(json.dumps(content))
    write_results(folder / "found.json", truth, found)
    data, results, run = (str(folder / name) for name in ("data", "found.json", "run"))
    print(f"{(~truth.ignored).sum():,} people")
    pedext(["score", data, results, "--protocol", "coco", "--save", run])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=4370)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Apart, since a child's peak memory starts from its parent's.
        writer = Process(target=write_run, args=(folder, parser.parse_args().images))
        writer.start()
        writer.join()
        command = [sys.executable, "-m", "pedestrian_ext", "analyze", folder / "run", "--no-model"]
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([*command, "--out", folder / "out"]).pid, 0)
        seconds = time.perf_counter() - started
        assert status == 0
        sizes = ", ".join(f"{f.name} {f.stat().st_size / 1e6:.1f} MB" for f in (folder / "out").iterdir())
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB at the peak; {sizes}")

    rng = np.random.default_rng(0)
    image = rng.integers(256, size=(640, 640, 3), dtype=np.uint8)
    for name, job in ("fog", lambda: add_fog(image, 100)), ("low light", lambda: darken(image, 3, rng)):
        print(f"{name}: {1000 * min(timeit.repeat(job, number=1, repeat=10)):.1f} ms at 640x640")


if __name__ == "__main__":
    main()
