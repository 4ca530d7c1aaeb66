"""The papers' own tables, which ship with their projects."""

import csv
from dataclasses import dataclass

from pedestrian_ext.harness.leaderboard.tables import grouped
from pedestrian_ext.shipped import shipped_config

KEYS = ("precision", "recall", "ap50", "ap")


@dataclass(frozen=True)
class PublishedRow:
    name: str
    scores: dict[str, float | None]
    seconds: float | None
    note: str


@dataclass(frozen=True)
class PublishedTable:
    paper: str
    table: str
    dataset: str
    rows: list[PublishedRow]

    @property
    def title(self) -> str:
        return f"Published: {self.paper}, Table {self.table}, {self.dataset}"


def published_tables() -> list[PublishedTable]:
    lines: list[dict[str, str]] = []
    for path in sorted(shipped_config("fa-yolo.py").parents[1].glob("*/published.csv")):
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines += csv.DictReader(file)
    return [
        PublishedTable(same[0]["paper"], same[0]["table"], same[0]["dataset"], list(map(_row, same)))
        for same in grouped(lines, lambda line: (line["paper"], line["table"]))
    ]


def _row(line: dict[str, str]) -> PublishedRow:
    name = line["model"] + ("" if line["class"] == "all" else f" ({line['class']})")
    numbers = {key: float(line[key]) if line[key] else None for key in (*KEYS, "seconds")}
    return PublishedRow(name, {key: numbers[key] for key in KEYS}, numbers["seconds"], line["note"])
