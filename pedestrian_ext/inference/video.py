"""Video files, read and written a frame at a time."""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from pedestrian_ext.errors import InputError

Frame = NDArray[np.uint8]
USUAL_RATE = 25  # frames a second, where a file does not say
LONGEST_GAP = 500  # frames in a row that fail to decode; OpenCV reports the end of a file in the same way


class Video:
    """The upright BGR frames of a file."""

    def __init__(self, path: Path) -> None:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # We report a bad file ourselves, once.
        self.path = path
        if not os.path.isfile(path):  # FFmpeg would wait for ever on a pipe.
            raise InputError(f"{path} is not a file.")
        with _for_opencv(path) as name:
            self.capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        if not self.capture.isOpened():
            raise InputError(f"{path} cannot be read as a video. Replace or remove it.")
        self.capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self.capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if math.isfinite(rate) and rate > 0 else USUAL_RATE
        self.length = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)  # may be an estimate, or 0
        self.read, self.seconds, self.has_gaps = 0, 0.0, False

    def __iter__(self) -> Iterator[tuple[Frame, float]]:
        """Each frame that can be decoded, with its time in seconds."""
        failures = 0
        try:
            while failures < LONGEST_GAP:
                if (frame := self.capture.read()[1]) is None:
                    failures += 1
                    continue
                self.read, self.has_gaps, failures = self.read + 1, self.has_gaps or failures > 0, 0
                self.seconds = self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield np.asarray(frame, np.uint8), self.seconds
        finally:
            self.capture.release()

    def check_complete(self) -> None:
        """A length that is an estimate is a little off, and far off where the frame rate varies."""
        if self.has_gaps:
            raise InputError(f"{self.path} is damaged. Only {self.read} of its frames can be read.")
        reached = max(self.read, self.seconds * self.rate + 1)
        if not self.read or reached < 0.98 * self.length - 1:
            raise InputError(
                f"{self.path} ends after {self.read} of its {self.length} frames. It may be cut or damaged."
            )


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[Callable[[Frame], None]]:
    """Yields a function that appends a frame. The codec is MPEG-4, since OpenCV's wheels lack H.264."""
    writer = cv2.VideoWriter()

    def write(frame: Frame) -> None:
        # The codec would cut off an odd row or column.
        frame = np.asarray(
            cv2.copyMakeBorder(frame, 0, len(frame) % 2, 0, frame.shape[1] % 2, cv2.BORDER_REPLICATE)
        )
        if not writer.isOpened():
            with _for_opencv(path) as name:
                writer.open(name, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, frame.shape[1::-1])
            if not writer.isOpened():
                raise InputError(f"{path} cannot be written. Add --no-drawings to do without it.")
        writer.write(frame)

    try:
        yield write
    finally:
        writer.release()


@contextmanager
def _for_opencv(path: Path) -> Iterator[str]:
    """An absolute name, which FFmpeg cannot take for an address. OpenCV crashes on one that is not UTF-8."""
    name = str(path.absolute())
    if name.encode(errors="ignore").decode() == name:
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, f"video{path.suffix}")
        link.symlink_to(name)
        yield str(link)
