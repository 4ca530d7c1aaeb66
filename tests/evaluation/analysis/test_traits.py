from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import annotate, crowd, detect

from pedestrian_ext.evaluation.analysis import traits
from pedestrian_ext.evaluation.analysis.outcomes import judge
from pedestrian_ext.evaluation.analysis.picks import highest, tally, unlabelled


def test_recall_by_height_and_occlusion_worked_by_hand():
    # 62.3 - 12.3 is just short of 50, and 1 - 0.9 just short of 0.1.
    people = [
        (0, 12.3, 20, 62.3, 0, 0, 0.9),
        (100, 0, 120, 60, 0, 0, np.nan),
        (200, 0, 220, 70),
        (300, 0, 305, 10),
    ]
    truth = annotate([[*people, (400, 0, 420, 60, 0, 1)]])
    outcomes = judge(truth, detect([[(0, 12, 20, 62, 0.5), (100, 0, 120, 60, 0.1)]]))

    def bins(name):
        return [tuple(b.values()) for b in traits.recall_by(traits.label_traits(truth)[name], outcomes, 0.5)]

    assert bins("height") == [(0, 20, 1, 0, 0), (50, 75, 3, 1 / 3, 2 / 3)]
    assert bins("occlusion") == [(0, 10, 2, 0, 0), (10, 35, 1, 1, 1), (None, None, 1, 0, 1)]
    assert bins("density") == [(3, 6, 4, 1 / 4, 2 / 4)]


def test_occlusion_says_what_it_measures():
    truth = annotate([[(0, 0, 40, 100), (30, 0, 50, 100), (0, 0, 40, 100, 0, 1)]])
    assert "labels' visibility" in traits.label_traits(truth)["occlusion"].measure
    guessed = traits.label_traits(replace(truth, visibility=np.full(3, np.nan)))["occlusion"]
    assert "other person" in guessed.measure
    assert guessed.values[:2].tolist() == [25, 50]


def test_covered_equals_a_plain_loop(monkeypatch):
    monkeypatch.setattr(traits, "ROWS_AT_ONCE", 3)
    truth, _ = crowd(0, images=8)
    shares = traits.covered(truth)
    people = np.flatnonzero(~truth.ignored)
    for row in people:
        x1, y1, x2, y2 = truth.boxes[row]
        others = truth.boxes[people[(truth.owners[people] == truth.owners[row]) & (people != row)]]
        areas = [max(min(x2, c) - max(x1, a), 0) * max(min(y2, d) - max(y1, b), 0) for a, b, c, d in others]
        assert shares[row] == pytest.approx(max(areas, default=0) / (x2 - x1) / (y2 - y1))


def test_light_in_boxes():
    grey = np.zeros((10, 20), np.uint8)
    grey[:, 10:] = 200
    boxes = np.array([(-5, -5, 10, 99), (5, 0, 15, 10), (12.2, 3.2, 12.4, 3.4), (30, 0, 40, 10)])
    np.testing.assert_equal(traits.light_in(grey, boxes), [(0, 0), (100, 100), (200, 0), (np.nan, np.nan)])


def test_unlabelled_detections_are_confident_and_near_no_label():
    truth = annotate([[(0, 0, 40, 100), (200, 0, 240, 100, 0, 1)], []])
    found = [(25, 0, 65, 100, 0.9), (225, 0, 265, 100, 0.9), (400, 0, 440, 100, 0.6), (500, 0, 540, 100, 0.1)]
    outcomes = judge(truth, detect([found, [(0, 0, 40, 100, 0.7)]]))
    assert outcomes.found.scores[unlabelled(outcomes, 0.5)].tolist() == [0.7, 0.6]
    counts = {name: column.tolist() for name, column in tally(outcomes, 0.5).items()}
    assert counts == {"people": [1, 0], "missed": [1, 0], "false": [3, 1]}


def test_one_scene_does_not_fill_a_gallery():
    values, scenes = np.array([9, 8, 7, 6, 2, 0]), np.array(list("aaaabc"))
    assert highest(values, scenes, 3).tolist() == [0, 1, 4]
    assert highest(values, scenes, 9).tolist() == [0, 1, 2, 3, 4]
    assert highest(values * 0, scenes, 9).tolist() == []
