import numpy as np
from detectors import assert_same, scene
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext import Detector
from pedestrian_ext.inference.network import Found
from pedestrian_ext.inference.tiles import merge, windows


def seen_in(view, people, rng):
    """What a perfect detector gives for a tile: everyone in it, cut at its edges, a little differently."""
    origin, limit = np.array(view[:2] * 2), np.array(view[2:] * 2) - np.array(view[:2] * 2)
    boxes = (people - origin + rng.uniform(-0.2, 0.2, people.shape)).clip(0, limit).astype(np.float32)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
    return Found(boxes, rng.random(len(boxes), np.float32), np.zeros(len(boxes), np.int64))


@given(st.integers(100, 2000), st.integers(100, 1200), st.integers(200, 700), st.integers(0, 99))
def test_everyone_is_found_once_even_when_standing_close(width, height, tile, seed):
    rng = np.random.default_rng(seed)
    sizes = np.array([0.4, 1]) * rng.uniform(30, 0.9 * min(width, height), (6, 1))
    corners = rng.random((6, 2)) * ([width, height] - 1.25 * sizes * [1, 0.8])
    people = np.hstack([corners, corners + sizes])
    people = np.vstack([people, people + 0.22 * sizes[:, :1] * [1, 0, 1, 0]])  # neighbours at IoU 0.64
    views = windows((width, height), (tile, tile))
    found = merge(views, [seen_in(view, people, rng) for view in views])
    gaps = np.abs(found.boxes[:, None] - people).max(2)
    assert (gaps.min(1) < 0.3).all()  # no piece of anyone
    assert len(found.scores) == len(people)


def test_the_finest_tiles_cover_the_image_and_overlap():
    views = [view for view in windows((3840, 2160), (640, 640)) if view.right - view.left == 640]
    for starts, length in ({v.left for v in views}, 3840), ({v.top for v in views}, 2160):
        assert min(starts) == 0 and max(starts) == length - 640 and np.diff(sorted(starts)).max() <= 480


def test_tiles_add_to_a_large_image_and_leave_a_small_one_alone(checkpoint, detector):
    tiled = Detector(checkpoint, tile=True)
    assert_same(tiled(scene(96, 64)), detector(scene(96, 64)))
    large = scene(400, 240)
    assert len(tiled([large])[0].scores) > len(detector(large).scores)
