import numpy as np

from pedestrian_ext.drawing import IGNORED_COLOUR, PALETTE, draw_boxes


def test_colours_on_a_copy():
    image = np.zeros((100, 100, 3), np.uint8)
    drawn = draw_boxes(image, [[10, 10, 40, 40], [50, 50, 1e9, 90]], labels=[1, -1], ignored=[False, True])
    assert (tuple(drawn[25, 10]), tuple(drawn[70, 99])) == (PALETTE[1], IGNORED_COLOUR)
    assert not drawn[25, 25].any() and not image.any()
    assert not draw_boxes(image, [], []).any()


def test_captions_do_not_bury_a_crowd():
    image = np.zeros((480, 640, 3), np.uint8)
    corners = np.random.default_rng(0).uniform(0, [620, 430], (300, 2))
    boxes = np.hstack([corners, corners + np.array([20, 50])])
    covered = (draw_boxes(image, boxes, ["person 0.99"] * 300) != draw_boxes(image, boxes)).any(axis=2)
    assert 0.02 < covered.mean() < 0.13


def test_the_first_box_is_on_top():
    image, box = np.zeros((40, 40, 3), np.uint8), [5, 5, 30, 30]
    together = draw_boxes(image, [box] * 3, labels=[1, 0, 2])
    np.testing.assert_array_equal(together, draw_boxes(image, [box], labels=[1]))
