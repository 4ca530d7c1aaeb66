"""Pixels and sizes of image files. Both follow the EXIF orientation, by one rule."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from pedestrian_ext.data import cache
from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.problems import Problem, refuse
from pedestrian_ext.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_PIXELS = 150_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_END_OF_JPEG = b"\xff\xd9"


def read_image(path: str | Path, at_least: int | None = None) -> NDArray[np.uint8]:
    """The upright image as H x W x 3 BGR.

    With ``at_least``, a JPEG may be decoded at 1/2, 1/4 or 1/8 scale (sides rounded up), so long as its long
    side keeps that many pixels.
    """
    with _opened(path) as file:
        long_side = max(file.size)
        if at_least:
            file.draft(None, (at_least, 1) if file.width >= file.height else (1, at_least))
        if file.format == "JPEG" and file.mode in ("RGB", "L") and _orientation(file) not in _UPRIGHT:
            decoded = _decode_whole_jpeg(path, reduction=round(long_side / max(file.size)))
            if decoded is not None:
                return decoded
        return from_pillow(file)


def from_pillow(image: Image.Image) -> NDArray[np.uint8]:
    """A Pillow image of any mode, upright, as H x W x 3 BGR."""
    import cv2  # Slow to import, and reading annotations does not need it.

    if (turn := _UPRIGHT.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode == "F":  # They may run to 1 or to 255, and Pillow would make the former black.
        raise ValueError("its pixels are floating-point numbers, not of 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion would clip 16-bit grey at 255, leaving a white image.
        values = np.asarray(image).clip(0, 65535)
        is_8_bit = image.mode == "I" and values.max() < 256  # 32-bit integers do not say what range they use.
        grey = (values if is_8_bit else values >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=2)
    rgb = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), np.uint8)


def _decode_whole_jpeg(path: str | Path, reduction: int) -> NDArray[np.uint8] | None:
    """OpenCV decodes straight into an array, where Pillow makes copies; but it may pad a cut file."""
    import cv2

    flags = {
        1: cv2.IMREAD_COLOR,
        2: cv2.IMREAD_REDUCED_COLOR_2,
        4: cv2.IMREAD_REDUCED_COLOR_4,
        8: cv2.IMREAD_REDUCED_COLOR_8,
    }
    content = Path(path).read_bytes()
    if reduction not in flags or not content.endswith(_END_OF_JPEG):
        return None
    image = cv2.imdecode(np.frombuffer(content, np.uint8), flags[reduction] | cv2.IMREAD_IGNORE_ORIENTATION)
    return None if image is None else np.asarray(image, np.uint8)


def image_size(path: str | Path) -> tuple[int, int]:
    """Width and height of the upright image, from its header."""
    with _opened(path) as image:
        return (image.height, image.width) if _orientation(image) in _SIDEWAYS else image.size


def image_sizes(root: Path, names: list[str]) -> NDArray[np.int64]:
    """(N, 2) ``image_size`` of each file, or zeros where it is missing or unreadable. Cached."""

    def size_or_zeros(path: Path) -> tuple[int, int]:
        try:
            return image_size(path)
        except InputError:
            return 0, 0

    return cache.per_file("image-sizes", root, names, 2, lambda paths: [size_or_zeros(p) for p in paths])


def image_problems(annotations: Annotations) -> list[Problem]:
    """Images that are missing, have an unreadable header, or differ in size from their annotations."""
    real = image_sizes(annotations.image_root, annotations.file_names.tolist())
    problems = []
    for image in np.flatnonzero((real != annotations.sizes).any(axis=1) | ~real.all(axis=1)).tolist():
        path = annotations.path(image)
        try:
            width, height = image_size(path)
        except InputError as error:
            problems.append(Problem("unreadable-image" if path.exists() else "missing-image", str(error)))
            continue
        stated = annotations.sizes[image].tolist()
        remedy = (
            "If they were drawn without its EXIF orientation, remove that tag from the image."
            if stated == [height, width]
            else "Use the image that was annotated, or correct the annotations."
        )
        message = f"{path} is {width}x{height}, but its annotations say {stated[0]}x{stated[1]}. {remedy}"
        problems.append(Problem("wrong-size", message))
    return problems


def check_images(annotations: Annotations) -> None:
    """Raises one ``InputError`` that names the first of the ``image_problems``."""
    refuse(image_problems(annotations))


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    with readable(path), Image.open(path, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.filename = ""  # Else Pillow maps an uncompressed TIFF into memory, and garbles a sideways one.
        yield image


@contextmanager
def readable(path: str | Path) -> Iterator[None]:
    """Turns Pillow's errors into one that names the image."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Restore it, or set image_root (--image-root) to the images' folder."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it up."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from None


def _orientation(image: Image.Image) -> int:
    # Image.getexif would decode a whole PNG, and also obeys XMP, which browsers and OpenCV do not.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        return exif.get(ExifTags.Base.Orientation, 1)
    except SyntaxError, struct.error:
        return 1  # Viewers, and so annotators, see an image with damaged EXIF as it is stored.
