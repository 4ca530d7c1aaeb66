"""All that is found out about one run, and the same as plain values for analysis.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pedestrian_ext.analysis.passes import Trial
from pedestrian_ext.analysis.pictures import Picture
from pedestrian_ext.analysis.runs import Run
from pedestrian_ext.evaluation.analysis.costs import ap50, error_costs, fates
from pedestrian_ext.evaluation.analysis.picks import tally, unlabelled
from pedestrian_ext.evaluation.analysis.suppression import Suppressed
from pedestrian_ext.evaluation.analysis.traits import Trait, recall_by
from pedestrian_ext.evaluation.boxes import Indices, to_xywh

FORMAT_VERSION = 1
SCORES = ("ap50", "ap", "precision", "recall")


@dataclass(eq=False)
class Findings:
    """What needs the model stays empty if it is not run."""

    run: Run
    nms: str = "not measured"  # or 'measured' or 'none'
    lost: Suppressed | None = None
    trials: list[Trial] = field(default_factory=list)
    layer: str | None = None
    heat: dict[int, list[tuple[str, Picture]]] = field(default_factory=dict)  # by image: each map's size


def as_values(
    findings: Sequence[Findings], traits: Mapping[str, Trait], sample: Indices | None, seed: int
) -> dict[str, Any]:
    first = findings[0].run
    annotations, split = first.outcomes.annotations, first.entry.split
    values = {
        "format_version": FORMAT_VERSION,
        "protocol": "coco",
        "split": split,
        "fingerprint": first.entry.scored_on.fingerprint,
        "images": len(annotations),
        "ignored": int(annotations.ignored.sum()),
        "people": int((~annotations.ignored).sum()),
        "classes": list(annotations.classes),
        "measures": {name: trait.measure for name, trait in traits.items()},
        "sample": None,
        "runs": [_run_values(each, traits) for each in findings],
    }
    if sample is not None:
        people = int((~annotations.take_images(sample).ignored).sum())
        values["sample"] = {"images": len(sample), "people": people, "seed": seed}
    if len(findings) == 2:
        a, b = (~each.run.outcomes.missed(each.run.threshold)[~annotations.ignored] for each in findings)
        groups = {"both": a & b, "only_first": a & ~b, "only_second": ~a & b, "neither": ~a & ~b}
        values["found_by"] = {name: int(group.sum()) for name, group in groups.items()}
    return values


def _run_values(findings: Findings, traits: Mapping[str, Trait]) -> dict[str, Any]:
    run, lost = findings.run, findings.lost
    outcomes, threshold = run.outcomes, run.threshold
    names, classes = outcomes.annotations.file_names.tolist(), outcomes.annotations.classes
    counts, strays = tally(outcomes, threshold), outcomes.found[unlabelled(outcomes, threshold)]
    worst = np.argsort(-counts["missed"] - counts["false"], kind="stable").tolist()
    return {
        "name": run.name,
        "img_size": run.entry.settings.get("img_size"),
        **{key: run.scores[key] for key in SCORES},
        "ap50": ap50(outcomes),  # the figure that the costs start from
        "threshold": threshold,
        "classes": {name: {key: own[key] for key in SCORES} for name, own in run.scores["classes"].items()},
        "nms": findings.nms,
        "errors": error_costs(outcomes, threshold, lost),
        "people": {name: int(group.sum()) for name, group in fates(outcomes, threshold, lost).items()},
        "recall_by": {name: recall_by(trait, outcomes, threshold) for name, trait in traits.items()},
        "simulated": [
            {"condition": t.condition, "strength": t.strength, **t.scores} for t in findings.trials
        ],
        "layer": findings.layer,
        "notes": run.notes,
        "images": [{"file_name": names[i], **{k: int(v[i]) for k, v in counts.items()}} for i in worst],
        "unlabelled": [
            {"file_name": names[image], "class": classes[label], "bbox": box, "score": score}
            for image, label, box, score in zip(
                strays.images,
                strays.labels,
                to_xywh(strays.boxes).round(2).tolist(),
                strays.scores.tolist(),
                strict=True,
            )
        ],
    }
