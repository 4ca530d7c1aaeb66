"""The parts of an analysis that read every image, or run the model again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pedestrian_ext.analysis.pictures import Picture, Pixels
from pedestrian_ext.analysis.probe import Probe
from pedestrian_ext.analysis.runs import Run
from pedestrian_ext.bars import Bar
from pedestrian_ext.data import Annotations
from pedestrian_ext.data.images import read_image
from pedestrian_ext.data.weather import add_fog, darken
from pedestrian_ext.evaluation import Detections
from pedestrian_ext.evaluation.analysis.costs import ap50
from pedestrian_ext.evaluation.analysis.outcomes import Outcomes, judge
from pedestrian_ext.evaluation.analysis.suppression import Suppressed, on_people, suppressed
from pedestrian_ext.evaluation.analysis.traits import light_in
from pedestrian_ext.evaluation.boxes import Floats, Indices
from pedestrian_ext.inference.threads import ahead

LIGHT_SIDE = 640  # Images are measured at about this size.
READ_AHEAD = 8
VISIBILITIES = (400, 200, 100, 50)  # metres
STOPS = (2, 3, 4, 5)
CONDITIONS = (("clear", 0), *(("fog", v) for v in VISIBILITIES), *(("low_light", s) for s in STOPS))


@dataclass(frozen=True, eq=False)
class Trial:
    """A run on the sample in one condition."""

    condition: str
    strength: int
    scores: dict[str, float]
    example: Picture
    on_example: Outcomes


def _with_bar[T](results: Iterable[T], count: int, task: str) -> Iterable[T]:
    return Bar(results, total=count, desc=task, unit="image")


def measure_light(annotations: Annotations) -> Floats:
    """(B, 2) the brightness and contrast in every row's box."""

    def measure(image: int) -> Floats:
        grey = cv2.cvtColor(read_image(annotations.path(image), LIGHT_SIDE), cv2.COLOR_BGR2GRAY)
        scale = np.tile(grey.shape[::-1] / annotations.sizes[image], 2)
        return light_in(np.asarray(grey, np.uint8), annotations.boxes[annotations.rows(image)] * scale)

    results = ahead(measure, range(len(annotations)), READ_AHEAD)
    return np.concatenate(list(_with_bar(results, len(annotations), "Brightness and contrast")))


def removed_by_nms(run: Run, probe: Probe) -> Suppressed:
    """Runs the model on every image in which it missed someone."""
    annotations = run.outcomes.annotations
    images = np.unique(annotations.owners[run.outcomes.missed()]).tolist()
    results = _with_bar(probe.before_nms(images), len(images), f"{run.name}: before NMS")
    # An image has thousands of such boxes, of which one for each person is kept.
    best = (
        on_people(annotations.take_images(np.array([image])), boxes)[1]
        for image, boxes in zip(images, results, strict=True)
    )
    return suppressed(run.outcomes, _joined(images, best), probe.lowers_scores)


def draw_sample(annotations: Annotations, count: int, seed: int) -> Indices:
    """At most ``count`` images at random, of which at least one has a person."""
    order = np.random.default_rng(seed).permutation(len(annotations))
    first = np.isin(order, annotations.owners[~annotations.ignored]).argmax()
    return np.sort([order[first], *np.delete(order, first)[: count - 1]])


def in_bad_weather(run: Run, probe: Probe, sample: Indices, example: int, seed: int) -> list[Trial]:
    """Each of ``CONDITIONS``. In clear weather the detections are the run's own, so the model is not run."""
    annotations, saved = run.outcomes.annotations, run.outcomes.found
    numbers = np.full(len(annotations), -1)
    numbers[sample] = np.arange(len(sample))
    truth, clear = annotations.take_images(sample), replace(saved, images=numbers[saved.images])

    def trial(condition: str, strength: int) -> Trial:
        def read(image: int) -> Pixels:
            if condition == "low_light":
                return darken(probe.read(image), strength, np.random.default_rng([seed, image, strength]))
            return add_fog(probe.read(image), strength) if condition == "fog" else probe.read(image)

        found = clear[clear.images >= 0]
        if condition != "clear":
            results = probe.detect(sample.tolist(), ahead(read, sample.tolist(), READ_AHEAD))
            task = f"{run.name}: {describe(condition, strength)}"
            found = _joined(range(len(sample)), _with_bar(results, len(sample), task))
        shown = found[found.images == numbers[example]]
        alone = judge(annotations.take_images(np.array([example])), replace(shown, images=shown.images * 0))
        picture = Picture.of(read(example), annotations.sizes[example])
        return Trial(condition, strength, _scores(judge(truth, found), run.threshold), picture, alone)

    return [trial(*condition) for condition in CONDITIONS]


def describe(condition: str, strength: int) -> str:
    if condition == "clear":
        return "As recorded"
    return f"Fog, {strength} m" if condition == "fog" else f"1/{2**strength} of the light"


def _scores(outcomes: Outcomes, threshold: float) -> dict[str, float]:
    people = int((~outcomes.annotations.ignored).sum())
    return {"ap50": ap50(outcomes), "recall": 1 - int(outcomes.missed(threshold).sum()) / people}


def _joined(images: Sequence[int], results: Iterable[Detections]) -> Detections:
    parts: list[tuple] = [(np.empty(0, np.int64), np.empty((0, 4)), np.empty(0), np.empty(0, np.int64))]
    parts += [(np.full(len(r), n), r.boxes, r.scores, r.labels) for n, r in zip(images, results, strict=True)]
    return Detections(*map(np.concatenate, zip(*parts, strict=True)))
