"""What reaches the terminal: a progress bar, one line per epoch, and the scores. The rest goes to the log."""

import sys
from collections.abc import Mapping
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import MMLogger

from pedestrian_ext.bars import Bar

LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"


def progress_bar(total: int, done: int = 0, description: str = "") -> Bar:
    """A bar that shows only on a terminal. Its estimate is the mean pace, so it includes validation."""
    hidden = None if is_main_process() else True
    return Bar(desc=description, total=total, initial=done, bar_format=LAYOUT, smoothing=0, disable=hidden)


def say(text: str) -> None:
    """Prints a line, and logs it."""
    if is_main_process():
        Bar.write(text)
        sys.stdout.flush()
        MMLogger.get_current_instance().info(text)


def epoch_line(entry: Mapping[str, Any], epochs: int, is_best: bool) -> str:
    parts = [f"Epoch {entry['epoch']:>{len(str(epochs))}}/{epochs}", f"loss {entry['loss']:.3f}"]
    scores = entry.get("val", {})
    for protocol in dict.fromkeys(key.partition("/")[0] for key in scores):
        shown = {
            "P": "precision",
            "R": "recall",
            "mAP50": "ap50",
            "mAP50:95": "ap",
            "MR-2": "mr2",
            "JI": "ji",
        }
        figures = [
            f"{name} {scores[key]:.3f}"
            for name, end in shown.items()
            if (key := f"{protocol}/{end}") in scores
        ]
        parts.append(" ".join([protocol, *figures]))
    seconds = entry["train_seconds"] + entry.get("val_seconds", 0)
    return " | ".join([*parts, f"{seconds:.0f} s{', best' if is_best else ''}"])
