"""The tables that a sweep prints: what it would run, and what came of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pedestrian_ext.engine.run_folder import RECORD
from pedestrian_ext.harness.sweep.folders import read_json, state_of
from pedestrian_ext.harness.sweep.job import LOG
from pedestrian_ext.harness.sweep.plan import Run
from pedestrian_ext.harness.sweep.progress import in_words


def listing(runs: Sequence[Run]) -> list[dict[str, Any]]:
    return [
        {
            "name": run.name,
            "seed": run.cfg.seed,
            "parameters": run.parameters,
            "gflops": run.gflops,
            "dataset": run.dataset,
            "img_size": run.cfg.img_size,
            "epochs": run.cfg.epochs,
            "state": "no data" if run.images is None else state_of(run),
            "folder": str(run.folder),
        }
        for run in runs
    ]


def format_listing(entries: Sequence[Mapping[str, Any]]) -> str:
    columns = {"Variant": "{name}", "Dataset": "{dataset}", "State": "{state}", "Seed": "{seed}"}
    columns |= {"Size": "{img_size}", "Epochs": "{epochs}"}
    columns |= {"Parameters": "{parameters:,}", "GFLOPs": "{gflops:.2f}"}
    return _table([list(columns), *([cell.format(**e) for cell in columns.values()] for e in entries)], 3)


def format_results(runs: Sequence[Run], failures: Mapping[Path, str]) -> str:
    rows = [["Variant", "Dataset", "Scored by", "Seed", "mAP50", "mAP50:95", "Time"]]
    for run in sorted(runs, key=lambda run: run.order):
        cells = ["failed", str(run.cfg.seed), "", "", ""]
        if run.folder not in failures:
            record, protocol = read_json(run.folder / RECORD), run.cfg.best_by.partition("/")[0]
            scores = record["metrics"].get(protocol, {})
            figures = ["-" if scores.get(key) is None else f"{scores[key]:.3f}" for key in ("ap50", "ap")]
            seconds = record["timings"]["train_seconds"] + record["timings"]["val_seconds"]
            cells = [f"{protocol} on {record['metrics_split']}", cells[1], *figures, in_words(seconds)]
        rows.append([run.name, run.dataset, *cells])
    failed = [run for run in runs if run.folder in failures]
    reasons = [f"\n{run.label} failed: {failures[run.folder]}\nIts log: {run.folder / LOG}" for run in failed]
    return "\n".join([_table(rows, 3), *reasons])


def _table(rows: Sequence[Sequence[str]], words: int) -> str:
    """The first ``words`` columns are set to the left, and the numbers after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if index < words else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats, strict=True)).rstrip() for row in rows)
