from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import annotate, crowd, detect
from scipy import stats

from benchmarks.intervals import coverage
from pedestrian_ext.evaluation import PROTOCOLS, score
from pedestrian_ext.evaluation.bootstrap import RESAMPLES, block_resamples, difference_interval
from pedestrian_ext.evaluation.scoring import score_resamples
from pedestrian_ext.evaluation.tally import Resamples


def literally(truth, found, copies):
    images = np.arange(len(truth)).repeat(copies)
    rows = [np.flatnonzero(found.images == image) for image in images]
    owners = np.arange(len(images)).repeat([len(part) for part in rows])
    return (
        replace(truth.take_images(images), image_ids=np.arange(len(images))),
        replace(found[np.concatenate(rows)], images=owners),
    )


def assert_as_if_copied(truth, found, resamples):
    fast = score_resamples(truth, found, PROTOCOLS, resamples)
    assert {key.partition("/")[0] for key in fast} == set(PROTOCOLS)
    for number, counts in enumerate(resamples.counts):
        slow = score(*literally(truth, found, counts[resamples.groups]), PROTOCOLS)
        for key, values in fast.items():
            protocol, name = key.split("/")
            expected = slow[protocol][name]
            assert values[number] == pytest.approx(
                np.nan if expected is None else expected, abs=1e-12, nan_ok=True
            ), key


@pytest.mark.parametrize(
    ("seed", "images", "grid"), [(0, 30, 0), (1, 30, 4), (2, 120, 0), (3, 4, 0), (4, 3, 8)]
)
def test_reweighting_equals_every_protocol_on_copied_images(seed, images, grid):
    truth, found = crowd(seed, images, ("person", "bag"), grid)
    resamples = block_resamples(truth.file_names.tolist())
    assert_as_if_copied(truth, found, replace(resamples, counts=resamples.counts[:6]))


def test_resamples_with_no_target_no_detection_no_hit_or_no_miss():
    person, stray = (10, 10, 50, 110), (300, 300, 340, 400)
    truth = annotate([[], [person], [person], [person]])
    found = detect([[(*stray, 0.9)], [], [(*stray, 0.8)], [(*person, 0.7)]])
    counts = np.vstack([2 * np.eye(4, dtype=int), [[3, 0, 1, 2]]])
    assert_as_if_copied(truth, found, Resamples(np.arange(4), counts))


def test_blocks_hold_neighbouring_frames_whatever_the_order_of_the_files():
    frames = np.random.default_rng(0).permutation(100)
    resamples = block_resamples([f"video_{frame}.jpg" for frame in frames])
    assert (resamples.groups == frames // 10).all()
    assert (resamples.counts[0] == 1).all() and (resamples.counts.sum(axis=1) == 10).all()


def test_without_image_noise_the_interval_is_welchs():
    ours, theirs = np.array([0.51, 0.53, 0.56]), np.array([0.5, 0.505])
    interval = difference_interval(*(np.tile(s[:, None], 1 + RESAMPLES) for s in (ours, theirs)), 100)
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert (interval.low, interval.high) == pytest.approx(expected) and interval.includes_seeds


def test_a_single_seed_borrows_the_other_sides_spread():
    ours, theirs = np.array([0.51]), np.array([0.5, 0.505, 0.52])
    interval = difference_interval(*(np.tile(s[:, None], 1 + RESAMPLES) for s in (ours, theirs)), 100)
    assert (interval.low, interval.high) == pytest.approx(stats.ttest_ind(ours, theirs).confidence_interval())


def test_too_little_data_gives_no_interval():
    scores = np.random.default_rng(0).random((2, 1, 1 + RESAMPLES))
    assert not difference_interval(*scores, images=100).includes_seeds
    assert difference_interval(*scores, images=3) is None
    scores[..., ::5] = np.nan
    assert difference_interval(*scores, images=100) is None


@pytest.mark.parametrize(
    "case", [{"seeds": 1, "seed_noise": 0, "frames": 5}, {"seeds": 3, "seed_noise": 0.3}]
)
def test_intervals_cover_the_true_difference(case):
    ours, naive = coverage(trials=60, images=144, population=60, **case)
    assert ours >= 0.88 and naive < ours
