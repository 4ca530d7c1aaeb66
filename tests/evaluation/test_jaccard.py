from unittest.mock import patch

import numpy as np
import pytest
from evaluation.scenes import annotate, detect
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pedestrian_ext.evaluation import jaccard, score


def slow_index(people, guesses):
    """One image's index, for spans along x: boxes that all have the same top and bottom."""
    shared = np.minimum(people[:, None, 1], guesses[:, 1]) - np.maximum(people[:, None, 0], guesses[:, 0])
    iou = shared / (np.diff(people) + np.diff(guesses).T - shared)
    iou[iou <= 0.5] = 0
    matches = np.count_nonzero(iou[linear_sum_assignment(iou, maximize=True)])
    return matches / (len(people) + len(guesses) - matches)


@given(st.integers(0, 10_000), st.integers(1, 60))
def test_equals_a_dense_solver_on_queues_of_people(seed, batch):
    random = np.random.default_rng(seed)
    people, guesses = (
        random.uniform([0, 30], [20, 45], (4, n, 2)) + random.uniform(0, 90, (4, n, 1)) for n in (12, 16)
    )
    scores = random.random((4, 16))
    expected = max(
        np.mean([slow_index(p, g[s > cut]) for p, g, s in zip(people, guesses, scores, strict=True)])
        for cut in jaccard.CUTS
    )
    truth = annotate([[(x1, 0, x2, 100) for x1, x2 in spans] for spans in people])
    found = detect([[(x1, 0, x2, 100, s) for x1, x2, s in rows] for rows in np.dstack([guesses, scores])])
    with patch.object(jaccard, "PAIRS_AT_ONCE", batch):
        assert score(truth, found, "crowdhuman")["crowdhuman"]["ji"] == pytest.approx(expected, abs=1e-6)


def test_total_overlap_outweighs_the_number_of_matches():
    # Shifting every pairing along by one would match all three, but for a total IoU of only 1.6, not 2.
    truth = annotate([[(x, 0, x + 100, 100) for x in (0, 30, 60)]])
    found = detect([[(x, 0, x + 100, 100, 0.95) for x in (30, 60, 90)]])
    assert score(truth, found, "crowdhuman")["crowdhuman"]["ji"] == pytest.approx(2 / 4)
