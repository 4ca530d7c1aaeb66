"""The page's pictures with their boxes. Each gallery has a fixed length, whatever the split's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pedestrian_ext.analysis.findings import Findings
from pedestrian_ext.analysis.pictures import Layer, Picture, around, whole
from pedestrian_ext.analysis.runs import Run
from pedestrian_ext.evaluation import Detections
from pedestrian_ext.evaluation.analysis.costs import fates
from pedestrian_ext.evaluation.analysis.outcomes import NOBODY, Kind, Outcomes
from pedestrian_ext.evaluation.analysis.picks import FROM_ONE_SCENE, highest, scenes_of, tally, unlabelled
from pedestrian_ext.evaluation.analysis.suppression import Suppressed
from pedestrian_ext.evaluation.boxes import Indices

WORST, DIFFERING, UNLABELLED, REMOVED = 9, 3, 16, 8
IMAGE_SIDE, CROP_SIDE = 1100, 400
NAMES = {
    "found": "Found",
    "below_threshold": "Found only below the threshold",
    "removed_by_nms": "Removed by NMS",
    "poor_box": "Poor box",
    "wrong_class": "Wrong class",
    "wrong_class_and_box": "Wrong class and poor box",
    "never_found": "Never found",
    "duplicate": "Duplicate",
    "background": "Background",
}


@dataclass(frozen=True)
class View:
    picture: Picture
    layers: list[Layer]
    caption: str
    file_name: str


class Painter:
    """Lays one run's outcomes over pictures."""

    def __init__(self, outcomes: Outcomes, threshold: float, lost: Suppressed | None = None) -> None:
        self.outcomes, self.fates = outcomes, fates(outcomes, threshold, lost)
        self.counts = tally(outcomes, threshold)
        self.confident = np.flatnonzero(outcomes.found.scores >= threshold)

    def view(self, picture: Picture, image: int) -> View:
        people, missed, false = (self.counts[key][image] for key in ("people", "missed", "false"))
        caption = f"{people - missed} of {people} found, {false} false"
        name = str(self.outcomes.annotations.file_names[image])
        return View(picture, self.layers(picture, image), caption, name)

    def layers(self, picture: Picture, image: int) -> list[Layer]:
        annotations, found = self.outcomes.annotations, self.outcomes.found
        rows, own = annotations.rows(image), self.confident[found.images[self.confident] == image]
        labelled, boxes, kinds = annotations.boxes[rows], found.boxes[own], self.outcomes.kinds[own]
        parts = [("ignored", "Ignore region", labelled[annotations.ignored[rows]])]
        parts += [("found", NAMES["found"], boxes[kinds == Kind.HIT])]
        for kind in list(Kind)[Kind.DUPLICATE :]:
            parts += [("false", f"False: {NAMES[kind.name.lower()]}", boxes[kinds == kind])]
        for fate, group in list(self.fates.items())[1:]:
            parts += [("missed", f"Missed: {NAMES[fate]}", labelled[group[rows]])]
        return [layer for part in parts if (layer := picture.layer(*part)).path]


def worst_images(runs: Sequence[Run], count: int, each: int) -> Indices:
    tallies = [tally(run.outcomes, run.threshold) for run in runs]
    errors = np.sum([counts["missed"] + counts["false"] for counts in tallies], axis=0)
    return highest(errors, scenes_of(runs[0].outcomes.annotations), count, each)


class Galleries:
    def __init__(self, findings: Sequence[Findings]) -> None:
        self.findings = findings
        self.annotations = findings[0].run.outcomes.annotations
        self.scenes = scenes_of(self.annotations)
        self.painters = [Painter(each.run.outcomes, each.run.threshold, each.lost) for each in findings]

    def worst(self) -> list[list[View]]:
        """For each image, a view for each run."""
        return self._side_by_side(worst_images([each.run for each in self.findings], WORST, FROM_ONE_SCENE))

    def better(self, run: int) -> list[list[View]]:
        """The images in which one of two runs has the most errors fewer."""
        own, other = (self.painters[n].counts for n in (run, 1 - run))
        lead = other["missed"] + other["false"] - own["missed"] - own["false"]
        return self._side_by_side(highest(lead, self.scenes, DIFFERING, 1))

    def unlabelled(self, run: int) -> list[View]:
        outcomes, threshold = self.findings[run].run.outcomes, self.findings[run].run.threshold
        boxes = outcomes.found[unlabelled(outcomes, threshold)]

        def others(picture: Picture, row: int) -> list[Layer]:
            layers = self.painters[run].layers(picture, int(boxes.images[row]))
            return [layer for layer in layers if layer.style != "false"]

        return self._crops(boxes, UNLABELLED, "No label", others)

    def removed(self, run: int) -> list[View]:
        if (lost := self.findings[run].lost) is None:
            return []
        kept = self.findings[run].run.outcomes.found.boxes

        def others(picture: Picture, row: int) -> list[Layer]:
            rival, style = lost.rivals[[row]], "found" if lost.by_neighbour[row] else "false"
            return [
                picture.layer(style, "The box that NMS kept", kept[rival[rival != NOBODY]]),
                picture.layer("missed", "The missed person", self.annotations.boxes[lost.rows[[row]]]),
            ]

        return self._crops(lost.boxes, REMOVED, "The box that NMS removed", others)

    def weather(self, run: int) -> list[View]:
        threshold = self.findings[run].run.threshold
        return [Painter(t.on_example, threshold).view(t.example, 0) for t in self.findings[run].trials]

    def _side_by_side(self, images: Indices) -> list[list[View]]:
        pictures = {image: whole(self.annotations, image, IMAGE_SIDE) for image in images.tolist()}
        return [[p.view(picture, image) for p in self.painters] for image, picture in pictures.items()]

    def _crops(
        self, boxes: Detections, count: int, title: str, others: Callable[[Picture, int], list[Layer]]
    ) -> list[View]:
        """The boxes with the highest scores, each with the layers that ``others`` gives for its row."""
        views, annotations = [], self.annotations
        for row in highest(boxes.scores, self.scenes[boxes.images], count).tolist():
            image = int(boxes.images[row])
            picture = around(annotations, image, boxes.boxes[row], CROP_SIDE)
            layers = [*others(picture, row), picture.layer("focus", title, boxes.boxes[[row]])]
            caption = f"{annotations.classes[boxes.labels[row]]} {boxes.scores[row]:.3f}"
            views.append(View(picture, layers, caption, str(annotations.file_names[image])))
        return views
