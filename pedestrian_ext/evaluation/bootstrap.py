"""A 95% interval for the difference between two detectors, from the choice of images and of seeds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pedestrian_ext.evaluation.boxes import Floats
from pedestrian_ext.evaluation.tally import Resamples

RESAMPLES = 200  # They give a variance, not a tail's quantile, so few are enough.
FEWEST_BLOCKS = 4


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    includes_seeds: bool


def block_count(images: int) -> int:
    """The square root, so that blocks grow both longer and more numerous with the split."""
    return min(max(round(images**0.5), FEWEST_BLOCKS), images)


def block_resamples(file_names: Sequence[str]) -> Resamples:
    """The split itself, then ``RESAMPLES`` resamples. They depend on the names alone, and so are paired.

    Neighbouring frames of a video share their errors, and a name does not tell a frame from a numbered
    photograph. So images are drawn in blocks of neighbours by name, which is valid for both.
    """
    natural = [(re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name) for name in file_names]
    places = np.argsort(sorted(range(len(natural)), key=natural.__getitem__))
    blocks = block_count(len(places))
    random = np.random.RandomState(0)  # unlike default_rng, its stream never changes
    counts = random.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES)
    return Resamples(places * blocks // len(places), np.vstack([np.ones(blocks, np.int64), counts]))


def difference_interval(ours: Floats, theirs: Floats, images: int) -> Interval | None:
    """Each side is (seeds, 1 + RESAMPLES) scores of ``block_resamples``. None if the split is too small.

    Resampling two or three seeds would understate their spread. So the variances from the images and from
    each side's seeds are added, under Student's t with Welch and Satterthwaite's degrees of freedom.
    """
    from scipy.special import stdtrit

    blocks, differences = block_count(images), ours.mean(axis=0) - theirs.mean(axis=0)
    drawn = differences[1:][np.isfinite(differences[1:])]
    if blocks < FEWEST_BLOCKS or len(drawn) < 0.95 * RESAMPLES:
        return None
    # Variances with their degrees of freedom. A bootstrap's variance divides by n where n - 1 is right.
    freedom = 1 / (1 / (blocks - 1) + 1 / (len(drawn) - 1))
    parts = [(float(drawn.var(ddof=1)) * blocks / (blocks - 1), freedom)]
    for side, other in (ours, theirs), (theirs, ours):
        if len(side) > 1:
            # A side with one seed is taken to vary as much as the other.
            share = 1 / len(side) + (len(other) == 1)
            parts.append((float(side[:, 0].var(ddof=1)) * share, len(side) - 1))
    variances, freedoms = np.array(parts).T
    total, reach = variances.sum(), 0.0
    if total > 0:
        reach = stdtrit(1 / ((variances / total) ** 2 / freedoms).sum(), 0.975) * total**0.5
    return Interval(float(differences[0] - reach), float(differences[0] + reach), len(parts) > 1)
