"""How trained models fare in overlapping crowds, and in a fog that none of them was trained with.

python benchmarks/hard_scenes.py pairs FOLDER       # writes crowds in which everyone has a close companion
python benchmarks/hard_scenes.py misses DATA RUN...
python benchmarks/hard_scenes.py fog DATA RUN...    # needs the package imagecorruptions-imaug

For misses, a RUN is any folder with predictions.json. For fog, it may be a folder of peer_accuracy.py's.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from peer_accuracy import BEST, detect, trained

from pedestrian_ext import Detector
from pedestrian_ext.data import Annotations, open_dataset
from pedestrian_ext.data.generated import write_dataset
from pedestrian_ext.evaluation import Detections, read_results, score

PRECISIONS, SEVERITIES, SIDE = (0.9, 0.95), (1, 3, 5), 320


def misses(val: Annotations, runs: list[Path]) -> None:
    for run in runs:
        scores = score(val, read_results(run / "predictions.json", val, []), "coco", curves=True)["coco"]
        recall, precision = (np.array(scores["curves"]["pr"][key]) for key in ("recall", "precision"))
        missed = [
            f"{1 - recall[precision >= p].max(initial=0):.0%} missed at precision {p}" for p in PRECISIONS
        ]
        print(f"{run}: AP50 {scores['ap50']:.3f}, AP {scores['ap']:.3f}, {', '.join(missed)}")


def finder(run: Path) -> Callable[[np.ndarray], tuple]:
    """An image's boxes, scores and labels, as many as are scored."""
    if (run / BEST).exists():
        model = trained(run)
        return lambda image: detect(model, image, SIDE)
    detector = Detector(run, 0.001, SIDE)
    return lambda image: detector(image).take(slice(1000))


def fog(val: Annotations, runs: list[Path]) -> None:
    """ImageNet-C's fog (Hendrycks and Dietterich, 2019) adds fractal clouds, and knows nothing of depth."""
    from imagecorruptions import corrupt

    np.random.seed(0)
    sizes = np.rint(val.sizes * SIDE / val.sizes.max(1, keepdims=True)).astype(int)
    clear = [
        cv2.resize(cv2.imread(str(val.path(image))), size, interpolation=cv2.INTER_AREA)
        for image, size in enumerate(sizes.tolist())
    ]
    weathers = [clear, *([corrupt(x, level, "fog") for x in clear] for level in SEVERITIES)]
    for run in runs:
        find, figures = finder(run), []
        for images in weathers:
            results = list(map(find, images))
            owners = np.repeat(np.arange(len(val)), [len(scores) for _, scores, _ in results])
            boxes, *rest = map(np.concatenate, zip(*results, strict=True))
            found = Detections(owners, boxes * np.tile(val.sizes / sizes, 2)[owners], *rest)
            figures.append(f"{score(val, found, 'coco')['coco']['ap50']:.3f}")
        print(
            f"{run}: AP50 {figures[0]} clear, {', '.join(figures[1:])} at severities {SEVERITIES}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["pairs", "misses", "fog"])
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path, nargs="*")
    args = parser.parse_args()
    if args.task == "pairs":
        write_dataset(args.data, 160, 100, (320, 224), people=8, pairs=True)
    else:
        {"misses": misses, "fog": fog}[args.task](open_dataset(args.data).split("val"), args.runs)


if __name__ == "__main__":
    main()
