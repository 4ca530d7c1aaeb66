"""Mosaic, scale, shift, flip, colour and weather. The geometry is one warp per tile, into the batch."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.data.weather import add_fog, darken
from pedestrian_ext.errors import InputError

GREY = 114
VISIBILITY, AIRLIGHT, STOPS = (30, 300), (0.2, 0.9), (1, 5)  # ranges for add_fog and darken


class Tile(NamedTuple):
    """An image and its rows of label, xyxy box, and 1 for an ignore region or 0 for a target.

    A seventh column may name each row. Its result then also has the part of the tile that the new box shows.
    """

    pixels: NDArray[np.uint8]
    rows: NDArray[np.float64]


@dataclass(frozen=True)
class Augmentation:
    """The recipe's random changes. ``scale``, ``shift`` and the colours are half-ranges, the rest chances."""

    mosaic: float = 1.0
    plain_epochs: int = 10  # the last epochs, without mosaic
    scale: float = 0.5
    shift: float = 0.1
    flip: float = 0.5
    hue: float = 0.015
    saturation: float = 0.7
    brightness: float = 0.4
    fog: float = 0.0  # for each tile, as is low_light
    low_light: float = 0.0

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value, top = getattr(self, name), np.inf if name == "plain_epochs" else 1
            if not isinstance(value, int | float) or not 0 <= value <= top:
                raise InputError(f"augment.{name} must be a number from 0 to {top}, not {value!r}.")

    def mosaic_epochs(self, epochs: int) -> int:
        """How many epochs use mosaic. A short run spends no more than a third of its time without."""
        return epochs - min(self.plain_epochs, epochs // 3)

    def apply(self, tiles: Sequence[Tile], out: NDArray[np.uint8], rng: np.random.Generator) -> NDArray:
        """Paints one tile, or a mosaic of four, into the square ``out``. Returns the rows that survive."""
        side, tiles = len(out), [tile._replace(pixels=self._weathered(tile.pixels, rng)) for tile in tiles]
        sizes = np.array([tile.pixels.shape[1::-1] for tile in tiles], np.float64)
        # Tiles lie on a canvas of twice the side, which is never drawn. Its centre is the origin.
        if len(tiles) == 1:
            corners = -sizes / 2
        else:
            corners = rng.uniform(-side / 2, side / 2, 2) - sizes * [(1, 1), (0, 1), (1, 0), (0, 0)]
        zoom = rng.uniform(1 - self.scale, 1 + self.scale)
        factors = np.array([-zoom if rng.random() < self.flip else zoom, zoom])
        centre = side * rng.uniform(0.5 - self.shift, 0.5 + self.shift, 2)
        canvas = np.clip([centre - zoom * side, centre + zoom * side], 0, side)

        out[:] = GREY
        placed = zip(tiles, centre + factors * corners, strict=True)
        return np.concatenate([_paint(tile, factors, shift, canvas, out) for tile, shift in placed])

    def colour_curves(self, rng: np.random.Generator) -> NDArray[np.uint8] | None:
        """What each level of hue, saturation and brightness becomes, as (256, 3), for ``recolour``."""
        if not (self.hue or self.saturation or self.brightness):
            return None  # The trip through 8-bit HSV alone would change the colours a little.
        hue, saturation, brightness = rng.uniform(-1, 1, 3) * (self.hue, self.saturation, self.brightness)
        levels = np.arange(256)
        curves = [np.rint(levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + brightness)]
        return np.stack(curves, -1).clip(0, 255).astype(np.uint8)

    def _weathered(self, pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
        """A change that is off draws no number, so it leaves the others as they would be without it."""
        if self.fog and rng.random() < self.fog:
            pixels = add_fog(pixels, np.exp(rng.uniform(*np.log(VISIBILITY))), rng.uniform(*AIRLIGHT))
        if self.low_light and rng.random() < self.low_light:
            pixels = darken(pixels, rng.uniform(*STOPS), rng)
        return pixels


NO_AUGMENTATION = Augmentation(**dict.fromkeys((field.name for field in fields(Augmentation)), 0))


def recolour(image: NDArray[np.uint8], curves: NDArray[np.uint8]) -> None:
    cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), curves[None]), cv2.COLOR_HSV2BGR, dst=image)


def _paint(tile: Tile, factors: NDArray, shift: NDArray, canvas: NDArray, out: NDArray[np.uint8]) -> NDArray:
    """Paints the part of a tile that ``point * factors + shift`` puts on the canvas, and moves its rows."""
    outline = np.sort([shift, shift + factors * tile.pixels.shape[1::-1]], axis=0).clip(*canvas)
    (left, top), (right, bottom) = np.rint(outline).astype(int).tolist()
    traced = tile.rows.shape[1] > 6
    if right <= left or bottom <= top:
        return np.empty((0, 11 if traced else 6))
    # OpenCV puts whole coordinates at the centres of pixels; boxes put them at the corners.
    offset = shift + (factors - 1) / 2 - (left, top)
    out[top:bottom, left:right] = cv2.warpAffine(
        tile.pixels,
        np.column_stack([np.diag(factors), offset]),
        (right - left, bottom - top),
        borderMode=cv2.BORDER_REPLICATE,
    )

    whole = np.sort(tile.rows[:, 1:5].reshape(-1, 2, 2) * factors + shift, axis=1)
    seen = whole.clip(*outline)
    extent = seen[:, 1] - seen[:, 0]
    # A sliver of a person teaches nothing. Any remainder of an ignore region still applies.
    enough = (extent.min(axis=1) > 2) & (extent.prod(axis=1) > 0.1 * (whole[:, 1] - whole[:, 0]).prod(axis=1))
    kept = np.where(tile.rows[:, 5] > 0, extent.min(axis=1) > 0, enough)
    origins = [((seen - shift) / factors).reshape(-1, 4)] if traced else []
    return np.column_stack([tile.rows[:, 0], seen.reshape(-1, 4), tile.rows[:, 5:], *origins])[kept]
