"""Exports each run, and times them all in turn from a decoded image to its boxes.

python benchmarks/exported.py PICTURE RUN...

The picture is made square, and each model keeps what passes its own threshold. Ratios are to the first run.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import cv2

from pedestrian_ext import Detector
from pedestrian_ext.inference.export import export
from pedestrian_ext.inference.network import SUFFIXES
from pedestrian_ext.inference.threads import core_count

WARM_UP = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--sizes", type=int, nargs="+", default=[320, 640])
    parser.add_argument("--turns", type=int, default=60)
    args = parser.parse_args()

    picture, lines = cv2.imread(args.picture), []
    with tempfile.TemporaryDirectory() as scratch:
        for runtime, suffix in SUFFIXES.items():
            files = [export(run, Path(scratch, f"{place}{suffix}")) for place, run in enumerate(args.runs)]
            for size in args.sizes:
                image = cv2.resize(picture, (size, size), interpolation=cv2.INTER_AREA)
                times = {Detector(file, img_size=size): [] for file in files}
                for _ in range(WARM_UP + args.turns):
                    for detector, taken in times.items():
                        started = time.perf_counter()
                        detector(image)
                        taken.append(1000 * (time.perf_counter() - started))
                medians = [statistics.median(taken[WARM_UP:]) for taken in times.values()]
                cells = [f"{ms:.1f} ({ms / medians[0]:.2f}x)" for ms in medians]
                lines.append(f"| {runtime} | {size} | {' | '.join(cells)} |")
    print(f"Milliseconds on {core_count()} threads\n| Format | Size | {' | '.join(args.runs)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
