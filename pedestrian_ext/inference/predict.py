"""Runs a detector over an image, a video or a folder of them, and writes what it finds."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from pedestrian_ext.bars import Bar
from pedestrian_ext.data.images import IMAGE_SUFFIXES, read_image
from pedestrian_ext.drawing import draw_boxes, write_banner
from pedestrian_ext.errors import InputError
from pedestrian_ext.inference.detector import Detector
from pedestrian_ext.inference.network import SUFFIXES, Found
from pedestrian_ext.inference.outputs import Tables, on_terminal, results_folder, tables
from pedestrian_ext.inference.sources import DRAWINGS, Listing, files_in, is_video
from pedestrian_ext.inference.threads import ahead, core_count
from pedestrian_ext.inference.video import Frame, Video, video_writer

CROWD = 100  # With more boxes than this, captions would hide the people.


def list_source(source: Path) -> tuple[Path, Listing]:
    """The folder that names are relative to, and the files. A lone file must be readable."""
    if not source.exists():
        raise InputError(f"{source} does not exist. Give an image, a video or a folder.")
    if not source.is_dir():
        if not source.is_file():
            raise InputError(f"{source} is not a file or a folder. For a camera or a pipe, use Detector.")
        if source.suffix.lower() in (".pth", *SUFFIXES.values()):
            raise InputError(f"{source} is a model. Give the model first, and then the images.")
        if is_video(source):
            Video(source)
        else:
            read_image(source, at_least=1)
        return source.parent, Listing([source], [], [])
    listing = files_in(source)
    if not listing.files:
        raise InputError(f"{source} holds no image ({', '.join(IMAGE_SUFFIXES)}) and no video.")
    if others := listing.others:
        kinds = ", ".join(sorted({on_terminal(file.suffix.lower()) or "no suffix" for file in others})[:8])
        print(f"note: Files of other kinds are left out: {len(others)} ({kinds}).", file=sys.stderr)
    return source, listing


def predict(
    model: str | Path,
    source: str | Path,
    out: str | Path | None = None,
    drawings: bool = True,
    overwrite: bool = False,
    **options: object,
) -> Path:
    """Returns the results' folder. ``options`` are ``Detector``'s. A bad file is an error at the end."""
    source = Path(source).expanduser()
    folder = results_folder(out, source, overwrite)
    root, (files, _, closed) = list_source(source)
    detector = Detector(model, **options)  # type: ignore[arg-type]
    origin = "the best F1 on val" if detector.card.threshold is not None else "it has no best F1 on val"
    given = options.get("threshold") is not None
    kept = f"keeping scores from {detector.threshold:.3g}{'' if given else f' ({origin})'}"
    print(f"Using {on_terminal(str(detector.path))}, and {kept}.")
    with tables(folder, detector.card, overwrite) as written:
        job = _Job(detector, root, written, folder / DRAWINGS if drawings else None)
        try:
            for error in closed:
                job.report(Path(error.filename), f"{error.filename} cannot be listed: {error.strerror}.")
            job.images([file for file in files if not is_video(file)])
            for file in filter(is_video, files):
                job.video(file)
        except KeyboardInterrupt:
            print(f"Stopped. {folder} holds the first {written.images} images or frames.", file=sys.stderr)
            raise
    print(f"Images and frames: {written.images}. Detections: {written.detections}.")
    print(f"Written to {on_terminal(str(folder))}")
    if job.failed:
        total = len(files) + len(closed)
        raise InputError(f"{job.failed} of {total} files had a problem. counts.csv marks them.")
    return folder


class _Job:
    def __init__(self, detector: Detector, root: Path, written: Tables, drawings: Path | None) -> None:
        self.detector, self.root, self.written, self.drawings = detector, root, written, drawings
        self.failed = 0

    def images(self, files: list[Path]) -> None:
        def draw(item: tuple[Path, Found | InputError]) -> tuple[Path, Found | InputError, str | None]:
            file, found = item
            if isinstance(found, InputError):
                return file, found, str(found)
            try:
                if self.drawings:
                    self._save(self._drawing(file, IMAGE_SUFFIXES), self._drawn(read_image(file), found))
            except InputError as error:
                return file, found, str(error)
            return file, found, None

        results = ahead(draw, zip(files, self.detector.attempts(files), strict=True), core_count())
        for file, found, problem in Bar(results, total=len(files), unit="image"):
            if isinstance(found, Found):
                self.written.add(self._name(file), found)
            if problem:
                self.report(file, problem)

    def video(self, file: Path) -> None:
        try:
            video = Video(file)
            if self.drawings is None:
                deque(self._frames(video), maxlen=0)
            else:
                with video_writer(self._drawing(file, (".mp4",)), video.rate) as write:
                    for frame, found in self._frames(video):
                        write(self._drawn(frame, found))
            video.check_complete()
        except InputError as error:
            self.report(file, str(error))

    def _frames(self, video: Video) -> Iterator[tuple[Frame, Found]]:
        waiting: deque[tuple[Frame, float]] = deque()

        def remembered() -> Iterator[Frame]:
            for frame, seconds in video:
                waiting.append((frame, seconds))
                yield frame

        name = self._name(video.path)
        results = self.detector.stream(remembered())
        bar = Bar(results, on_terminal(name), video.length or None, unit="frame")
        for number, found in enumerate(bar, 1):
            frame, seconds = waiting.popleft()
            self.written.add(name, found, number, seconds)
            yield frame, found

    def _name(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def _drawing(self, file: Path, suffixes: tuple[str, ...]) -> Path:
        """A drawing has its source's name. One in another format gains a suffix, until it is unlike any."""
        assert self.drawings is not None
        name = self._name(file)
        if file.suffix.lower() not in suffixes:
            name += suffixes[0]
            while os.path.exists(self.root / name):
                name += suffixes[0]
        (self.drawings / name).parent.mkdir(parents=True, exist_ok=True)
        return self.drawings / name

    def _save(self, path: Path, drawing: Frame) -> None:
        encoded, content = cv2.imencode(path.suffix, drawing)
        if not encoded:
            raise InputError(f"{path} cannot be written in that format. Add --no-drawings to do without it.")
        path.write_bytes(content.data)

    def _drawn(self, image: Frame, found: Found) -> Frame:
        classes = self.detector.classes
        names = [f"{name} " if len(classes) > 1 else "" for name in classes]
        captions = [f"{names[c]}{s:.2f}" for c, s in zip(found.labels, found.scores, strict=True)]
        drawing = draw_boxes(image, found.boxes, None if len(captions) > CROWD else captions, found.labels)
        totals = zip(classes, np.bincount(found.labels, minlength=len(classes)), strict=True)
        write_banner(drawing, ", ".join(f"{name}: {n}" for name, n in totals if n or len(classes) == 1))
        return drawing

    def report(self, file: Path, problem: str) -> None:
        self.failed += 1
        self.written.add_problem(self._name(file), problem)
        Bar.write(on_terminal(problem), sys.stderr)
