from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.evaluation import Detections

ROWS = st.lists(st.tuples(st.integers(0, 3), st.sampled_from([-1.0, -0.0, 0.0, 0.5, 0.9])), max_size=60)


@given(ROWS, st.permutations("abcd"), st.integers(1, 8))
def test_ranking_and_the_limit_equal_plain_python(rows, keys, limit):
    images, scores = np.array(rows).reshape(-1, 2).T
    found = Detections(images.astype(np.int64), np.zeros((len(rows), 4)), scores, np.arange(len(rows)))
    seen, expected = Counter(), []
    for row in sorted(range(len(rows)), key=lambda row: (-rows[row][1], keys[rows[row][0]])):
        seen[rows[row][0]] += 1
        if seen[rows[row][0]] <= limit:
            expected.append(row)
    assert found.ranked(np.array(keys)).top(limit).labels.tolist() == expected
