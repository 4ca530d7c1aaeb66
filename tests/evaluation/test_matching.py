"""The fast matchers against slow, obvious twins, on boxes so coarse that overlaps often tie."""

from unittest.mock import patch

import numpy as np
import pytest
from evaluation.scenes import annotate, detect
from hypothesis import given, settings
from hypothesis import strategies as st

from pedestrian_ext.evaluation import matching
from pedestrian_ext.evaluation.matching import Rule, best_choices, match_best, match_free, overlaps
from pedestrian_ext.evaluation.truth import regions_of

RULES = st.builds(Rule, strict=st.booleans(), pad=st.sampled_from([0, 1]), last_wins=st.booleans())


@st.composite
def piles(draw):
    random = np.random.default_rng(draw(st.integers(0, 10_000)))
    scale, origin = draw(st.sampled_from([0.25, 1, 50])), draw(st.sampled_from([0, -100, 5e6]))

    def boxes():
        corners = random.integers(0, 4, (random.integers(12), 2))
        return np.hstack([corners, corners + random.integers(0, 7, corners.shape)]) * scale + origin

    truth = annotate([[(*box, 0, random.random() < 0.25) for box in boxes()] for _ in range(3)])
    found = detect([[(*box, random.random()) for box in boxes()] for _ in range(3)])
    return truth, found.ranked(truth.image_ids)


def slow_options(truth, found, row, rule, regions):
    """The annotated rows that one detection overlaps enough, best first, with their overlaps."""

    def area(x1, y1, x2, y2):
        return max(x2 - x1 + rule.pad, 0) * max(y2 - y1 + rule.pad, 0)

    box, options = found.boxes[row], []
    for column in np.flatnonzero(truth.owners == found.images[row]):
        other = truth.boxes[column]
        shared = area(*np.maximum(box, other)[:2], *np.minimum(box, other)[2:])
        whole = area(*box) if regions and truth.ignored[column] else area(*box) + area(*other) - shared
        overlap = shared / whole if whole else 0
        if overlap > rule.least or (overlap == rule.least and not rule.strict):
            options.append((column, overlap))
    return dict(sorted(options[::-1] if rule.last_wins else options, key=lambda option: -option[1]))


def outcomes(hits, counted):
    return np.where(hits, "hit", np.where(counted, "false", "excused")).tolist()


@settings(max_examples=100)
@given(piles(), RULES)
def test_match_free(scene, rule):
    truth, found = scene
    taken, expected = set(), []
    for row in range(len(found)):
        options = slow_options(truth, found, row, rule, regions=True)
        free = [column for column in options if not truth.ignored[column] and column not in taken]
        taken.update(free[:1])
        expected.append("hit" if free else "excused" if truth.ignored[list(options)].any() else "false")
    pairs = overlaps(found, regions_of(truth), rule, truth.ignored)
    assert outcomes(*match_free(pairs, truth.ignored, len(found))) == expected


@settings(max_examples=100)
@given(piles(), RULES)
def test_match_best(scene, rule):
    truth, found = scene
    taken, expected = {None}, []
    for row in range(len(found)):
        best = next(iter(slow_options(truth, found, row, rule, regions=False)), None)
        excused = best is not None and truth.ignored[best]
        expected.append("excused" if excused else "false" if best in taken else "hit")
        taken.add(best)
    choices = best_choices(overlaps(found, regions_of(truth), rule))
    assert outcomes(*match_best(choices, truth.ignored, len(found))) == expected


@given(piles(), st.sampled_from([0.1, 0.3, 0.5, 0.75]), st.sampled_from([0, 1]), st.integers(1, 50))
def test_no_pair_is_lost_at_any_threshold_or_batch_size(scene, least, pad, batch):
    truth, found = scene
    rule = Rule(least, pad=pad)
    with patch.object(matching, "PAIRS_AT_ONCE", batch):
        pairs = overlaps(found, regions_of(truth), rule)
    expected = {
        (row, column): overlap
        for row in range(len(found))
        for column, overlap in slow_options(truth, found, row, rule, regions=False).items()
    }
    listed = zip(pairs.found, pairs.truth, strict=True)
    assert dict(zip(listed, pairs.overlap, strict=True)) == pytest.approx(expected)
