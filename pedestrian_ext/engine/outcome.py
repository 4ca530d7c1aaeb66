"""What scoring a split leaves in a folder and on the terminal, whatever ran the model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from pedestrian_ext.compat.plain import plain
from pedestrian_ext.data import Annotations, Dataset
from pedestrian_ext.engine.console import say
from pedestrian_ext.engine.run_folder import PREDICTIONS, SCORES, write_json
from pedestrian_ext.evaluation import Detections, format_scores, write_results, write_submission
from pedestrian_ext.evaluation.curves import Scores


def write_predictions(folder: Path, dataset: Dataset, annotations: Annotations, found: Detections) -> None:
    write_results(folder / PREDICTIONS, annotations, found)
    if dataset.format == "widerperson" and not annotations.labelled:
        write_submission(folder / "submission", annotations, found)


def write_scores(
    folder: Path, cfg: Config, dataset: Dataset, split: str, metrics: Mapping[str, Scores], **model: Any
) -> None:
    """``model`` says what was tested."""
    report = {"img_size": cfg.img_size, "split": split, "settings": plain(cfg.to_dict())}
    write_json(folder / SCORES, {**model, **report, "dataset": dataset.describe(), "metrics": metrics})


def note_other_splits(trained_on: Mapping[str, Any] | None, dataset: Dataset) -> None:
    if (trained_on or {}).get("splits") not in (None, dataset.describe()["splits"]):
        say("Note: these splits or labels are not those of training, so the scores will differ.")


def say_scores(metrics: Mapping[str, Scores], split: str, folder: Path) -> None:
    say(
        f"Scores on {split}:\n{format_scores(metrics)}"
        if metrics
        else f"The split '{split}' has no labels, so it has no score."
    )
    for protocol, scores in metrics.items():
        for note in scores.get("notes", ()):
            say(f"Note on {protocol}: {note}")
    say(f"Written to {folder}")
