"""Images decoded once, at training size, into a file that workers and later runs map into memory."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakSet

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray

from pedestrian_ext.bars import Bar
from pedestrian_ext.data.annotations import Annotations
from pedestrian_ext.data.cache import digest, stamp
from pedestrian_ext.data.fitting import fitted_sizes, read_fitted
from pedestrian_ext.data.images import check_images
from pedestrian_ext.data.loading.sharing import SharesArrays
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import cache_dir, remove_unfinished, replacing

DEFAULT_LIMIT_GB = 32
_in_use: WeakSet[ImageCache] = WeakSet()


class ImageCache(SharesArrays):
    """``cache[i]`` is image i as BGR, with its longer side at ``long_side``.

    Building it decodes every image, so a damaged one is found before training starts. Images that do not fit
    within the limit are decoded again at each use, and give the same pixels.
    """

    local = ("_pixels", "file_sizes")  # Each worker maps the file for itself.

    def __init__(self, annotations: Annotations, long_side: int) -> None:
        self.root, self.names = annotations.image_root, annotations.file_names
        paths = [os.path.join(self.root, name) for name in self.names.tolist()]
        stamps = [stamp(path) for path in paths]
        self.file_sizes = {Path(path): size for path, (size, *_) in zip(paths, stamps, strict=True)}
        self.file = (
            cache_dir("images") / f"{digest(long_side, paths, stamps, annotations.sizes.tolist())}.bgr"
        )
        if not self.file.exists():  # Else these very files have passed, with these sizes.
            check_images(annotations)
        self.sizes = fitted_sizes(annotations.sizes, long_side)
        self.starts = np.concatenate([[0], np.cumsum(3 * self.sizes.prod(axis=1))])
        self._pixels: NDArray[np.uint8] | None = None
        _in_use.add(self)
        if self.stored() == len(self.names):
            with contextlib.suppress(OSError):  # Marks it as recently used, unless another user owns it.
                os.utime(self.file)
            return
        # One builder at a time: the others then find it built, and any unfinished file is abandoned.
        with FileLock(cache_dir("locks") / "images"):
            remove_unfinished(self.file.parent)
            room = _make_room(self.file, int(self.starts[-1]))
            if not self.file.exists() or (self.stored() < len(self.names) and room >= self.starts[-1]):
                self._build(room)

    def stored(self) -> int:
        """How many of the images the file holds."""
        try:
            return int(np.searchsorted(self.starts, self.file.stat().st_size, side="right")) - 1
        except FileNotFoundError:
            return 0

    def __getitem__(self, image: int) -> NDArray[np.uint8]:
        if self._pixels is None:
            try:
                self._pixels = np.asarray(np.memmap(self.file, np.uint8, "r"))
            except FileNotFoundError, ValueError:  # Evicted by another run, or empty for lack of room.
                self._pixels = np.empty(0, np.uint8)
        if self.starts[image + 1] > len(self._pixels):
            return self._decode(image)
        width, height = self.sizes[image]
        return self._pixels[self.starts[image] : self.starts[image + 1]].reshape(height, width, 3)

    def _decode(self, image: int) -> NDArray[np.uint8]:
        return read_fitted(self.root / str(self.names[image]), *self.sizes[image].tolist())

    def _build(self, room: int) -> None:
        count, threads = len(self.names), torch.get_num_threads()
        bar = Bar(total=count, desc="Decoding images", unit="image")
        with (
            replacing(self.file) as scratch,
            scratch.open("wb") as out,
            ThreadPoolExecutor(threads) as pool,
            bar,
        ):
            for first in range(0, count, 16 * threads):  # In slices, so that decoding cannot outrun the disk.
                images = range(first, min(first + 16 * threads, count))
                for image, pixels in zip(images, pool.map(self._decode, images), strict=True):
                    if self.starts[image + 1] <= room:
                        out.write(pixels.data)
                    bar.update()


def _make_room(file: Path, wanted: int) -> int:
    """Evicts other runs' files as needed, least recently used first. Returns the bytes left for ``file``."""
    files = sorted((path.stat().st_mtime, path.stat().st_size, path) for path in file.parent.iterdir())
    limit = min(_limit(), (shutil.disk_usage(file.parent).free + sum(size for _, size, _ in files)) // 2)
    used, ours = sum(size for _, size, path in files if path != file), {cache.file for cache in _in_use}
    for _, size, path in files:
        if used + wanted > limit and path not in ours:
            with contextlib.suppress(OSError):  # Windows keeps a file that another run has mapped.
                path.unlink()
                used -= size
    return max(limit - used, 0)


def _limit() -> int:
    setting = os.environ.get("PEDEXT_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(setting) * 1e9)
    except ValueError, OverflowError:
        raise InputError(f"PEDEXT_CACHE_GB must be a number of gigabytes, not {setting!r}.") from None
