import numpy as np
import pytest
from data.builders import coco, picture, write
from PIL import Image, ImageOps

from pedestrian_ext.data import images, open_dataset
from pedestrian_ext.data.images import check_images, image_size, read_image
from pedestrian_ext.errors import InputError


def save_turned(path, orientation, size=(40, 20)):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(0, size).save(path, exif=exif)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_pixels_and_size_are_upright(tmp_path, suffix, orientation):
    path = tmp_path / f"行人.{suffix}"
    save_turned(path, orientation)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image)
    assert image_size(path) == upright.size
    assert abs(read_image(path).astype(int) - np.asarray(upright)[..., ::-1]).mean() < 1


@pytest.mark.parametrize(
    ("mode", "colour", "bgr"),
    [
        ("L", 9, [9, 9, 9]),
        ("RGBA", (1, 2, 3, 0), [3, 2, 1]),
        ("I;16", 0x8000, [128] * 3),
        ("1", 1, [255] * 3),
    ],
)
def test_every_mode_gives_writable_bgr(tmp_path, mode, colour, bgr):
    Image.new(mode, (4, 2), colour).save(tmp_path / "a.png")
    image = read_image(tmp_path / "a.png")
    assert (image.shape, image.dtype, image[0, 0].tolist()) == ((2, 4, 3), np.uint8, bgr)
    assert image.flags.writeable


@pytest.mark.parametrize(
    ("at_least", "long_side"), [(10, 101), (100, 101), (101, 201), (402, 801), (9999, 801)]
)
@pytest.mark.parametrize(("orientation", "long_axis"), [(1, 1), (6, 0)])
def test_reduced_decoding_keeps_enough(tmp_path, at_least, long_side, orientation, long_axis):
    save_turned(tmp_path / "a.jpg", orientation, (801, 333))
    assert read_image(tmp_path / "a.jpg", at_least).shape[long_axis] == long_side


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_truncated(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    picture(0).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=f"a.{suffix} cannot be read"):
        read_image(path, 20)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_limit_is_checked_in_the_header(tmp_path, side):
    write(tmp_path, {"a.ppm": f"P6 {side} {side} 255 "})
    with pytest.raises(InputError, match="limit of 150,000,000 pixels"):
        read_image(tmp_path / "a.ppm")


def test_tiffs_that_pillow_alone_would_garble_or_blacken(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)
    Image.fromarray(np.rot90(grey)).save(tmp_path / "sideways.tif", tiffinfo={0x0112: 6})
    Image.fromarray(grey.astype(np.int32)).save(tmp_path / "integers.tif")
    for name in "sideways.tif", "integers.tif":
        np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([grey] * 3))
    Image.fromarray(grey / np.float32(255)).save(tmp_path / "floats.tif")
    with pytest.raises(InputError, match=r"floats\.tif.*floating-point"):
        read_image(tmp_path / "floats.tif")


def test_one_error_names_each_fault(tmp_path):
    content = coco({f"{name}.jpg": [{}] for name in "abcd"})
    write(tmp_path, {"val.json": content, "a.jpg": (100, 50), "b.jpg": "text"})
    save_turned(tmp_path / "c.jpg", 6, (100, 50))
    with pytest.raises(
        InputError, match=r"(?s)3 problems.*b.jpg cannot.*c.jpg is 50x100.*EXIF.*d.jpg is missing"
    ):
        check_images(open_dataset(tmp_path).split("val"))


def test_headers_are_read_once_until_a_file_changes(tmp_path, monkeypatch):
    val = open_dataset(write(tmp_path, {"val.json": coco({"a.jpg": [{}]}), "a.jpg": (100, 50)})).split("val")
    check_images(val)
    with monkeypatch.context() as patch:
        patch.delattr(images, "image_size")
        check_images(val)
    write(tmp_path, {"a.jpg": (300, 50)})
    with pytest.raises(InputError, match="is 300x50"):
        check_images(val)
