"""The layers that have a row for each class, and how rows move from one list of classes to another."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mmdet.evaluation import get_classes
from torch import Tensor

from pedestrian_ext.data.policies import people_among
from pedestrian_ext.weights.opening import Weights

Matches = dict[int, int]  # the index of a class of ours, and that of the same class in the weights


class Layout(NamedTuple):
    """Each anchor has ``shared`` rows, then ``width`` rows for each class, then any rows for background."""

    anchors: int = 1
    shared: int = 0
    width: int = 1
    background: bool = False
    axis: int = 0

    def rows(self, tensor: Tensor) -> Tensor:
        """A view as (anchors, rows of an anchor, ...)."""
        return tensor.movedim(self.axis, 0).unflatten(0, (self.anchors, -1))

    def of_class(self, index: int) -> range:
        return range(self.shared + index * self.width, self.shared + (index + 1) * self.width)


HEAD, ROI, END = r"bbox_head\.head_module\.", r"roi_head\.", r"\.(weight|bias)"
ANCHORED = Layout(anchors=3, shared=5)  # box and objectness
LAYOUTS = {
    rf"{HEAD}(cls_preds\.\d+(\.[02])?|rtm_cls\.\d+){END}": Layout(),  # YOLOv8 and its kin, YOLOv6, RTMDet
    rf"{HEAD}convs_pred\.\d+(\.1)?{END}": ANCHORED,  # YOLOv5, YOLOv7
    rf"{HEAD}convs_pred\.\d+\.2\.implicit": ANCHORED._replace(axis=1),
    r"text\.matrix": Layout(),  # YOLO-World
    rf"decoder\.(class_heads\.\d+|denoiser\.label_embedding){END}": Layout(),  # RT-DETR
    rf"({ROI})?bbox_head\.fc_cls{END}": Layout(background=True),  # the R-CNNs, DETR
    rf"{ROI}bbox_head\.fc_reg{END}": Layout(width=4),
    rf"{ROI}mask_head\.conv_logits{END}": Layout(),
}
SSD_CLASSES = re.compile(rf"bbox_head\.cls_convs\.\d+\.0{END}")


def layout_of(name: str, state: Mapping[str, Tensor]) -> Layout | None:
    layout = next((layout for pattern, layout in LAYOUTS.items() if re.fullmatch(pattern, name)), None)
    if SSD_CLASSES.fullmatch(name) and (boxes := state.get(name.replace("cls_", "reg_"))) is not None:
        layout = Layout(anchors=max(len(boxes) // 4, 1), background=True)
    # YOLO-World has a lone bias where YOLOv8 has one for each class.
    if layout is None or (name.endswith(".bias") and name.replace(".bias", ".weight") not in state):
        return None
    tensor = state[name]
    return layout if tensor.dim() > layout.axis and tensor.shape[layout.axis] % layout.anchors == 0 else None


def _first_class_layer(state: Mapping[str, Tensor]) -> tuple[Layout, int]:
    """Its layout and its rows per anchor. A file without one, such as a backbone's, has no rows."""
    for name, tensor in state.items():
        if (layout := layout_of(name, state)) and layout.width == 1:
            return layout, layout.rows(tensor).shape[1]
    return Layout(), 0


def classes_in(weights: Weights, assumed: Sequence[str] = ()) -> tuple[str, ...]:
    """The file's classes. If it does not name them, 80 are COCO's, and any other count may be ``assumed``."""
    layout, rows = _first_class_layer(weights.state)
    count = max(rows - layout.shared - layout.background, 0)
    if weights.classes is not None:  # Many stock configs keep 80 rows for fewer classes.
        return weights.classes[:count] if count else weights.classes
    if count == len(coco := get_classes("coco")):
        return tuple(name.replace("_", " ") for name in coco)
    return tuple(assumed) if count == len(assumed) else ()


def match_classes(ours: Sequence[str], theirs: Sequence[str]) -> Matches:
    """By name in any letter case. Datasets have several names for people, and one class matches any one."""
    if len(ours) == len(theirs) == 1:
        return {0: 0}
    folded, people, matches = list(map(_folded, theirs)), people_among(theirs), {}
    for index, name in enumerate(ours):
        if _folded(name) in folded:
            matches[index] = theirs.index(name) if name in theirs else folded.index(_folded(name))
        elif people and people_among([name]):
            matches[index] = theirs.index(people[0])
    return matches


def _folded(name: str) -> str:
    return name.casefold().replace("_", " ")  # mmdet spells COCO's names in both ways.


def in_words(classes: Sequence[str]) -> str:
    return ", ".join(classes) if len(classes) <= 10 else f"{len(classes)} classes"


def background_rows(weights: Weights, matches: Matches) -> int:
    """How many of a softmax layer's rows are left once the matched classes have theirs."""
    layers = ((layout_of(name, weights.state), tensor) for name, tensor in weights.state.items())
    rows = (layout.rows(tensor).shape[1] for layout, tensor in layers if layout and layout.background)
    return max(next(rows, 0) - len(set(matches.values())), 1) if matches else 1


def with_rows(
    own: Tensor, given: Tensor, layout: Layout, matches: Matches, classes: int
) -> tuple[Tensor, int] | None:
    """A copy of ``own`` with the rows that ``given`` has for it, and how many values that is."""
    result = own.clone()
    target, source = layout.rows(result), layout.rows(given)
    pairs = {row: row for row in range(layout.shared)}
    for ours, theirs in matches.items():
        pairs.update(zip(layout.of_class(ours), layout.of_class(theirs), strict=True))
    if layout.background:  # From the end, where the file's own background row is.
        left = sorted(set(range(source.shape[1])) - set(pairs.values()), reverse=True)
        pairs.update(zip(reversed(range(classes, target.shape[1])), left, strict=False))
    if not pairs or target.shape[2:] != source.shape[2:] or max(pairs.values()) >= source.shape[1]:
        return None
    target[:, list(pairs)] = source[:, list(pairs.values())].to(target)
    return result, target[:, 0].numel() * len(pairs)
