import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.data.splits import cut_by_group, cut_by_name, groups_of


def held_out(names):
    return {names[i] for i in cut_by_group(groups_of(names, [""] * len(names)))[1]}


def test_the_cut_by_name_is_fixed():
    pieces = cut_by_name([f"{i:06d}.jpg" for i in range(20)], (8, 1, 1))
    assert [piece.tolist() for piece in pieces[1:]] == [[1, 10], [12, 16]]


@given(st.sets(st.integers(0, 10**6), min_size=10, max_size=60), st.randoms(use_true_random=False))
def test_the_cut_by_name_ignores_order_folder_and_suffix(numbers, random):
    first, second = sorted(numbers), random.sample(sorted(numbers), len(numbers))
    cuts = [
        [{order[i] for i in piece} for piece in cut_by_name([pattern.format(n) for n in order], (8, 2))]
        for order, pattern in ((first, "{}.jpg"), (second, "Images/{}.png"))
    ]
    assert cuts[0] == cuts[1]
    assert len(cuts[0][1]) == len(numbers) // 5
    assert cuts[0][0] == numbers - cuts[0][1]


@pytest.mark.parametrize(
    "pattern",
    [
        "site/cam{0}/day{2}/{1}.jpg",
        "images/cam{0}_{1:06d}.jpg",
        "cam_{0}_{1}.jpg",
        "cam{0}_2024010{2}_{1}.jpg",
        "cam{0}_{1}_jpg.rf.{1}f{2}.jpg",
        "images/ab{1:06x}-cam{0}_{1}.jpg",
    ],
)
@given(st.lists(st.integers(5, 30), min_size=2, max_size=9))
def test_a_camera_stays_on_one_side(pattern, lengths):
    cameras = [{pattern.format(c, f * 97, f % 2) for f in range(n)} for c, n in enumerate(lengths)]
    names = sorted(set().union(*cameras))
    val = held_out(names)
    assert 0 < len(val) <= len(names) / 2
    assert all(camera <= val or camera.isdisjoint(val) for camera in cameras)


@pytest.mark.parametrize(("first", "step", "length"), [(0, 1, 100), (1_700_000_000_000, 10_000, 100)])
def test_one_video_is_cut_into_stretches(first, step, length):
    names = [f"frame_{first + step * i}.jpg" for i in range(3000)]
    val = held_out(names)
    sides = np.array([name in val for name in names]).reshape(-1, length)
    assert (sides.all(axis=1) == sides.any(axis=1)).all()
    assert 0.05 <= sides.mean() <= 0.5


@pytest.mark.parametrize("name", [lambda i: f"cam{i // 100}/{i}.jpg", lambda i: f"frame{i}.jpg"])
@given(st.integers(2000, 3000))
def test_added_images_move_nothing(name, count):
    before, after = [name(i) for i in range(2000)], [name(i) for i in range(count)]
    assert held_out(after) & set(before) == held_out(before)


def test_the_root_does_not_matter():
    names = [f"{camera}/{i}.jpg" for camera in "abcdefgh" for i in range(3)]
    assert {f"all/images/{name}" for name in held_out(names)} == held_out([f"all/images/{n}" for n in names])


def test_stated_scenes_come_first():
    assert groups_of(["a/1.jpg", "b/2.jpg", "a/3.jpg"], ["x", "x", "y"]) == ["x", "x", "y"]
