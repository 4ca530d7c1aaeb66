"""How often the leaderboard's 95% intervals hold the true difference, on simulated detectors.

    python benchmarks/intervals.py [--trials 1000]

Each trial draws new images and new seeds for two detectors, and scores them by VOC's AP50. The true
difference is the mean over all trials and as many again. The plain interval beside ours is the usual one:
percentiles of a bootstrap over single images and over seeds.
"""

import argparse
from pathlib import Path

import numpy as np

from pedestrian_ext.data import Annotations
from pedestrian_ext.evaluation import Detections
from pedestrian_ext.evaluation.bootstrap import RESAMPLES, block_resamples, difference_interval
from pedestrian_ext.evaluation.scoring import score_resamples
from pedestrian_ext.evaluation.tally import Resamples

PEOPLE = 6
CASES = {
    "photographs, 1 seed, no seed noise": {"seeds": 1, "seed_noise": 0},
    "scenes of 5 frames, 1 seed, no seed noise": {"seeds": 1, "seed_noise": 0, "frames": 5},
    "scenes of 50 frames, 1 seed, no seed noise": {"seeds": 1, "seed_noise": 0, "frames": 50},
    "photographs, 1 noisy seed": {"seeds": 1, "seed_noise": 0.15},
    "photographs, 2 noisy seeds": {"seeds": 2, "seed_noise": 0.15},
    "photographs, 3 noisy seeds": {"seeds": 3, "seed_noise": 0.15},
}


def simulate(
    random: np.random.Generator, images: int, seeds: int, seed_noise: float, frames: int = 1
) -> tuple[Annotations, list[list[Detections]]]:
    """Each scene has its own difficulty for each detector, and each seed its own skill."""
    owners, slots = np.divmod(np.arange(images * PEOPLE), PEOPLE)
    boxes = 50.0 * slots[:, None] * [1, 0, 1, 0] + [0, 0, 40, 100]
    truth = Annotations(
        classes=("person",),
        category_ids=(1,),
        image_root=Path(),
        file_names=np.array([f"{image}.jpg" for image in range(images)]),
        image_ids=np.arange(images),
        sizes=np.tile([320, 320], (images, 1)),
        starts=PEOPLE * np.arange(images + 1),
        boxes=boxes,
        labels=np.zeros_like(owners),
        ignored=np.zeros(len(owners), bool),
        visibility=np.ones(len(owners)),
    )
    scenes = (owners + random.integers(frames)) // frames
    shared, sides = random.normal(size=images)[scenes], []
    for skill in 0.8, 0.6:
        ease = shared + 0.7 * random.normal(size=images)[scenes]
        sides.append([])
        for luck in random.normal(0, seed_noise, seeds):
            margin = skill + luck + ease + 0.5 * random.normal(size=len(owners))
            placed = boxes + 200.0 * (margin < 0)[:, None] * [0, 1, 0, 1]
            scores = margin + 2 * random.normal(size=len(owners))
            sides[-1].append(Detections(owners, placed, scores, truth.labels))
    return truth, sides


def scores_of(truth: Annotations, sides: list[list[Detections]], resamples: Resamples) -> np.ndarray:
    """(2, seeds, resamples)"""
    return np.array(
        [[score_resamples(truth, f, "voc", resamples)["voc/ap50"] for f in side] for side in sides]
    )


def coverage(trials: int, images: int, population: int, seeds: int, **noise: float) -> tuple[float, float]:
    """The share of our intervals, and of plain ones, that hold the mean difference."""
    random, intervals, differences = np.random.default_rng(0), [], []
    whole = Resamples(np.zeros(images, int), np.ones((1, 1), int))
    for trial in range(trials + population):
        truth, sides = simulate(random, images, seeds, **noise)
        differences.append(np.subtract(*scores_of(truth, sides, whole).mean(axis=1)))
        if trial < trials:
            ours = difference_interval(
                *scores_of(truth, sides, block_resamples(truth.file_names.tolist())), images
            )
            counts = random.multinomial(images, np.full(images, 1 / images), RESAMPLES)
            plain = scores_of(truth, sides, Resamples(np.arange(images), counts))
            plain = np.take_along_axis(plain, random.integers(seeds, size=plain.shape), axis=1).mean(axis=1)
            intervals.append([(ours.low, ours.high), np.percentile(plain[0] - plain[1], [2.5, 97.5])])
    low, high = np.array(intervals).transpose(2, 0, 1)
    true = np.mean(differences)
    return tuple(((low <= true) & (true <= high)).mean(axis=0).tolist())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--images", type=int, default=200)
    args = parser.parse_args()
    for name, case in CASES.items():
        ours, plain = coverage(args.trials, args.images, args.trials, **case)
        print(f"{name:45} ours {ours:.1%}  plain {plain:.1%}", flush=True)
