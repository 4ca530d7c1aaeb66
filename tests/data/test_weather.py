import numpy as np
import pytest

from pedestrian_ext.data.weather import add_fog, darken


def linear(codes):
    value = np.asarray(codes) / 255
    return np.where(value <= 0.04045, value / 12.92, ((value + 0.055) / 1.055) ** 2.4)


def encoded(light):
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("shape", [(33, 20, 3), (5, 7), (1, 1, 3)])
def test_fog_follows_the_scattering_law(shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    foggy = add_fog(image, 50)
    assert (foggy.shape, foggy.dtype) == (shape, np.uint8)
    for y, row in enumerate(image):
        depth = 1 / (1 / 40 + (1 / 8 - 1 / 40) * y / max(len(image) - 1, 1))
        arriving = np.exp(-2.9957 * depth / 50)
        assert abs(foggy[y] - encoded(linear(row) * arriving + 0.6 * (1 - arriving))).max() < 0.55


def test_clear_air_changes_nothing():
    image = np.arange(768).reshape(16, 16, 3).astype(np.uint8)[:, ::-1]
    assert (add_fog(image, np.inf) == image).all()


@pytest.mark.parametrize("stops", [0, 2, 4])
def test_low_light_has_the_mean_and_the_noise_of_its_photons(stops):
    light = linear(darken(np.full((100, 100, 3), 180, np.uint8), stops, np.random.default_rng(0)))
    electrons = 4000 * linear(180) / 2**stops
    assert 4000 * light.mean() == pytest.approx(electrons, rel=0.01)
    assert 4000 * light.std() == pytest.approx(np.sqrt(electrons + 9), rel=0.03)


def test_low_light_is_seeded_and_leaves_its_input_alone():
    image = np.full((8, 8, 3), 255, np.uint8)
    first, again, other = (darken(image, 0, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and (image == 255).all()
    assert first.min() > 240  # Noise above white does not wrap round.
