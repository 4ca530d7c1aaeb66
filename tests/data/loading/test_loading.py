import pickle
import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pedestrian_ext.data import open_dataset
from pedestrian_ext.data.images import read_image
from pedestrian_ext.data.loading.augment import GREY, Augmentation, Tile, recolour
from pedestrian_ext.data.loading.batches import BatchKey, EpochOrder, ScoringBatches, TrainBatches
from pedestrian_ext.data.loading.image_cache import ImageCache
from pedestrian_ext.errors import InputError

GEOMETRY = Augmentation()
SIDE = 128


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PEDEXT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "images"


def marked_tile(number, height):
    """A black tile with a red person and a green ignore region."""
    pixels = np.zeros((height, SIDE, 3), np.uint8)
    pixels[10:60, 20:45, 2], pixels[5:50, 70:120, 1] = 255, 255
    return Tile(pixels, np.array([[number, 20, 10, 45, 60, 0], [number, 70, 5, 120, 50, 1]], float))


@given(seed=st.integers(0, 9999), heights=st.sampled_from([[72], [128], [72, 128, 96, 64]]))
def test_people_and_ignore_regions_move_with_their_pixels(seed, heights):
    out = np.empty((SIDE, SIDE, 3), np.uint8)
    rows = GEOMETRY.apply(
        [marked_tile(*pair) for pair in enumerate(heights)], out, np.random.default_rng(seed)
    )
    for channel, ignored in (2, 0), (1, 1):
        unexplained = out[..., channel] > 200
        for x1, y1, x2, y2 in rows[rows[:, 5] == ignored, 1:5]:
            assert 0 <= x1 < x2 <= SIDE and 0 <= y1 < y2 <= SIDE
            assert (out[round(y1) + 1 : round(y2) - 1, round(x1) + 1 : round(x2) - 1, channel] > 200).all()
            unexplained[round(y1) : round(y2), round(x1) : round(x2)] = False
        # Only slivers of people may be left without a box: a tenth of one, or two pixels of its side.
        assert unexplained.sum() <= (0 if ignored else 0.1 * 25 * 50 * 1.5**2 * len(heights))


@given(seed=st.integers(0, 9999))
def test_one_warp_per_tile_equals_warping_a_whole_canvas(seed):
    noise = np.random.default_rng(seed).integers(256, size=(4, 6, 8, 3), dtype=np.uint8)
    tiles = [Tile(cv2.resize(x, (SIDE, 96), interpolation=cv2.INTER_LINEAR), np.empty((0, 6))) for x in noise]
    out = np.empty((SIDE, SIDE, 3), np.uint8)
    GEOMETRY.apply(tiles, out, np.random.default_rng(seed))

    rng = np.random.default_rng(seed)
    joint, zoom = rng.uniform(-SIDE / 2, SIDE / 2, 2), rng.uniform(0.5, 1.5)
    factors = np.array([-zoom if rng.random() < 0.5 else zoom, zoom])
    centre = SIDE * rng.uniform(0.4, 0.6, 2)
    mosaic = np.vstack([np.hstack([tile.pixels for tile in pair]) for pair in (tiles[:2], tiles[2:])])
    on_canvas = (np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), -1) - centre) / factors
    source = (on_canvas - joint + (SIDE, 96) - 0.5).astype(np.float32)
    expected = cv2.remap(mosaic, source, None, cv2.INTER_LINEAR, borderValue=(GREY,) * 3)
    expected[(np.abs(on_canvas) > SIDE).any(-1)] = GREY
    assert (np.abs(out.astype(int) - expected).max(-1) > 2).mean() < 0.05  # all but the seams


def test_colour_changes_hue_saturation_and_brightness_within_their_ranges():
    seen = []
    for seed in range(200):
        out = np.full((64, 64, 3), (60, 120, 90), np.uint8)
        recolour(out, Augmentation().colour_curves(np.random.default_rng(seed)))
        seen.append(cv2.cvtColor(out, cv2.COLOR_BGR2HSV)[0, 0])
    assert np.min(seen, 0) == pytest.approx([45 - 2.7, 128 * 0.3, 120 * 0.6], abs=4)
    assert np.max(seen, 0) == pytest.approx([45 + 2.7, 128 * 1.7, 120 * 1.4], abs=4)


def test_colours_left_for_the_gpu_are_those_that_a_worker_would_give(scenes):
    split, key = open_dataset(scenes).split("train"), BatchKey(0, [0, 1])
    done, left = (TrainBatches(split, 64, Augmentation(), 30, 0, leave_colours=x)[key] for x in (False, True))
    assert "colour_curves" not in done and not torch.equal(done["inputs"], left["inputs"])
    for image, curves in zip(left["inputs"], left["colour_curves"], strict=True):
        recolour(image.permute(1, 2, 0).numpy(), curves.numpy())
    assert torch.equal(done["inputs"], left["inputs"])


def test_an_order_of_several_epochs_is_each_epochs_own_order():
    def keys(epochs):
        order = EpochOrder(10, 4, seed=0)
        order.epochs = epochs
        return list(order)

    assert keys(range(2, 4)) == keys([2]) + keys([3])
    assert [key.images for key in keys([2])] != [key.images for key in keys([3])]


@pytest.mark.parametrize(("epochs", "with_mosaic"), [(1, 1), (3, 2), (30, 20), (300, 290)])
def test_the_mosaic_cut_off_follows_the_epoch_count(scenes, epochs, with_mosaic):
    batches = TrainBatches(open_dataset(scenes).split("train"), 64, Augmentation(), epochs, seed=0)
    tiles = [len(batches[BatchKey(epoch, [0])]["sources"][0]) for epoch in (with_mosaic - 1, with_mosaic)]
    assert tiles == [4, 1]


def test_a_sample_depends_on_seed_and_epoch_but_not_on_its_batch(scenes):
    def sample(seed, epoch, images):
        batches = TrainBatches(open_dataset(scenes).split("train"), 64, Augmentation(), 30, seed)
        return batches[BatchKey(epoch, images)]["inputs"][-1]

    assert torch.equal(sample(0, 0, [3]), sample(0, 0, [1, 2, 3]))
    assert not torch.equal(sample(0, 0, [3]), sample(1, 0, [3]))
    assert not torch.equal(sample(0, 0, [3]), sample(0, 1, [3]))


@given(images=st.integers(1, 40), batch=st.integers(1, 9), world=st.integers(1, 4))
def test_processes_share_every_image_in_equal_numbers_of_batches(images, batch, world):
    shares = [list(EpochOrder(images, batch, 0, rank, world)) for rank in range(world)]
    seen = [image for share in shares for key in share for image in key.images]
    assert set(seen) == set(range(images)) and len(seen) < images + world
    assert {len(share) for share in shares} == {len(EpochOrder(images, batch, 0, 0, world))}


def test_real_ignore_regions_reach_the_batch(real_data):
    val = open_dataset(real_data / "streets").split("val")
    one = val.take_images(val.owners[val.ignored][:1])
    still = Augmentation(mosaic=0, scale=0, shift=0, flip=1)
    rows = TrainBatches(one, 320, still, 1, 0)[BatchKey(0, [0])]["data_samples"]["ignored_labels"]
    x1, y1, x2, y2 = one.boxes[one.ignored].T / 6  # from 1920 x 1080, mirrored and centred
    assert rows[:, 2:].numpy() == pytest.approx(np.column_stack([320 - x2, y1 + 70, 320 - x1, y2 + 70]))


def test_a_scoring_batch_says_how_to_undo_its_geometry(scenes):
    val = open_dataset(scenes).split("val")
    batch = ScoringBatches(val, 160)[[2]]
    meta = batch["metas"][0]
    assert batch["inputs"].shape == (1, 3, 128, 160)
    assert (meta["pad_param"], meta["ori_shape"]) == ((10, 11, 0, 0), (64, 96))
    assert meta["scale_factor"] == (160 / 96, 107 / 64)
    content = batch["inputs"][0, :, 10:117].permute(1, 2, 0).numpy()
    assert np.array_equal(content, cv2.resize(read_image(val.path(2)), (160, 107)))


@pytest.mark.parametrize(("limit", "stored"), [("1", 10), ("0.00003", 3), ("0", 0)])
def test_the_cache_keeps_to_its_limit_and_gives_the_same_pixels(scenes, cache, monkeypatch, limit, stored):
    monkeypatch.setenv("PEDEXT_CACHE_GB", limit)
    train = open_dataset(scenes).split("train")
    images = pickle.loads(pickle.dumps(ImageCache(train, 64)))
    assert images.file.stat().st_size == stored * 64 * 43 * 3
    for image in range(10):
        expected = cv2.resize(read_image(train.path(image)), (64, 43), interpolation=cv2.INTER_AREA)
        assert np.array_equal(images[image], expected)


def test_the_least_recently_used_cache_makes_room(scenes, cache, monkeypatch):
    monkeypatch.setenv("PEDEXT_CACHE_GB", "0.0002")
    train = open_dataset(scenes).split("train")
    first = ImageCache(train, 64)
    assert (ImageCache(train, 96).stored(), first.stored()) == (6, 10)  # A run keeps what it is using.
    first = pickle.loads(pickle.dumps(first))  # Now it is another process's.
    second = ImageCache(train, 96)
    assert second.stored() == 10 and list(cache.iterdir()) == [second.file]
    assert first[0].shape == (43, 64, 3)


def test_a_changed_image_is_decoded_again_and_a_truncated_one_is_named(scenes, tmp_path, cache):
    train = open_dataset(shutil.copytree(scenes, tmp_path / "data")).split("train")
    before = ImageCache(train, 64)
    shutil.copy2(train.path(1), train.path(0))
    assert np.array_equal(ImageCache(train, 64)[0], before[1])
    train.path(4).write_bytes(train.path(4).read_bytes()[:-500])
    with pytest.raises(InputError, match=train.path(4).name):
        ImageCache(train, 64)
    assert len(list(cache.iterdir())) == 2
