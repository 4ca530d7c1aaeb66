import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from pedestrian_ext.suppression import faded


def slowly(boxes, scores, groups, crowding, iou, threshold):
    overlaps = box_iou(*[torch.tensor(boxes).double()] * 2).nan_to_num().numpy()
    left, kept = dict(enumerate(scores.tolist())), {}
    while left and left[best := max(left, key=left.get)] >= threshold:
        kept[best] = left.pop(best)
        allowed = max(min(max(crowding[best], 0.4), iou - 0.05), 0)
        for row in [row for row in left if groups[row] == groups[best] and overlaps[best, row] > allowed]:
            if overlaps[best, row] >= iou:
                del left[row]
            else:
                left[row] *= (iou - overlaps[best, row]) / (iou - allowed)
    return kept


@pytest.mark.parametrize("iou", [0, 0.03, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("seed", range(6))
def test_it_equals_the_obvious_loop(seed, iou):
    rng = np.random.default_rng(seed)
    count, threshold = (0, 1, 30, 200, 200, 200)[seed], (0, 0.1)[seed % 2]
    centres, halves = rng.uniform(-20, 60, (count, 2)), rng.uniform(0, 60, (count, 2))
    halves[::17] = 0
    boxes = np.hstack([centres - halves, centres + halves]).astype(np.float32)
    scores, crowding = rng.random((2, count), np.float32)
    given = boxes, scores, rng.integers(3, size=count), crowding, iou, threshold
    rows, lowered = faded(*given)
    expected = slowly(*given)
    assert dict(zip(rows.tolist(), lowered.tolist(), strict=True)) == pytest.approx(expected, abs=1e-4)
    assert (np.diff(lowered) <= 0).all()
    assert faded(*given, most=5)[0].tolist() == rows[:5].tolist()


@pytest.mark.parametrize(("crowding", "second"), [(0.8, 0.8), (0.7, 0.4), (0.0, 0.16)])
def test_two_people_who_overlap_by_four_fifths(crowding, second):
    boxes = np.array([(0, 0, 45, 100), (5, 0, 50, 100), (0, 1, 45, 100)], np.float32)  # and a duplicate
    rows, scores = faded(
        boxes, np.array([0.9, 0.8, 0.85]), np.zeros(3, int), np.full(3, crowding), 0.9, 0.001
    )
    assert rows.tolist() == [0, 1] and scores == pytest.approx([0.9, second], abs=1e-5)


def test_an_overlap_of_one_changes_nothing():
    boxes, scores = np.array([(0, 0, 9, 9)] * 3, np.float32), np.array([0.25, 0.5, 0.01])
    rows, kept = faded(boxes, scores, np.zeros(3, int), np.zeros(3), 1, 0.1)
    assert (rows.tolist(), kept.tolist()) == ([1, 0], [0.5, 0.25])
