"""The folder by which a detector from outside joins a leaderboard."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from pedestrian_ext.data.dataset import Dataset, summary
from pedestrian_ext.errors import InputError
from pedestrian_ext.files import replacing
from pedestrian_ext.harness.leaderboard.records import FORMAT_VERSION, PREDICTIONS, SCORES
from pedestrian_ext.harness.leaderboard.rescoring import OPTIONS


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give --save a new folder.")


def save_scored(
    folder: Path,
    name: str,
    dataset: Dataset,
    options: dict[str, Any],
    split: str,
    results: Path,
    metrics: dict[str, Any],
) -> None:
    """``options`` holds the keywords with which the dataset was opened."""
    described = dataset.describe()
    described["splits"][split] = summary(dataset.split(split))
    settings = {key: options[key] for key in OPTIONS} | {"data_root": str(dataset.root)}
    if options["image_root"]:
        settings["image_root"] = os.path.abspath(os.path.expanduser(options["image_root"]))
    record = {"format_version": FORMAT_VERSION, "name": name, "split": split, "settings": settings}
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / PREDICTIONS) as scratch:
        shutil.copyfile(results, scratch)
    with replacing(folder / SCORES) as scratch:
        scratch.write_text(json.dumps(record | {"dataset": described, "metrics": metrics}, indent=1) + "\n")
