"""The leaderboard for programs and spreadsheets, with every digit and scores as fractions of 1."""

import csv
import io
import re
from typing import Any

from pedestrian_ext.harness.leaderboard.entries import Entry, Unranked, one_line, shown
from pedestrian_ext.harness.leaderboard.published import PublishedTable
from pedestrian_ext.harness.leaderboard.records import FORMAT_VERSION
from pedestrian_ext.harness.leaderboard.sheets import sentence
from pedestrian_ext.harness.leaderboard.tables import Row, Table

MAKER = "pedext leaderboard"
# What a spreadsheet would take for a formula, a number or a date.
NOT_TEXT = re.compile(r"[=+\-@]|\d[\d\s.,:/eE%+-]*$")


def to_report(
    tables: list[Table], published: list[PublishedTable], unranked: list[Unranked], commands: dict[Entry, str]
) -> dict[str, Any]:
    return {
        "made_by": MAKER,
        "format_version": FORMAT_VERSION,
        "tables": [_table(table, commands) for table in tables],
        "published": [
            {"title": table.title, "paper": table.paper, "table": table.table, "dataset": table.dataset}
            | {"rows": [vars(row) for row in table.rows]}
            for table in published
        ],
        "unranked": [
            {"folder": one_line(shown(item.folder)), "status": item.status, "reason": sentence(item.reason)}
            for item in unranked
        ],
    }


def to_csv(report: dict[str, Any]) -> str:
    lines = []
    for table in report["tables"]:
        shared = {
            key: table[key]
            for key in ("ranked_by", "split", "label_policy", "fingerprint", "latency_machine")
        }
        for row in table["rows"]:
            line = {"table": table["title"], "source": "measured"}
            line |= {key: value for key, value in row.items() if not isinstance(value, dict | list)}
            line |= {"seeds": len(row["runs"])} | shared
            for key, score in row["scores"].items():
                line |= {key: score["mean"], f"{key} sd": score["sd"]}
            for key, difference in row["differences"].items():
                line |= {f"{key} {part}": value for part, value in difference.items()}
            lines.append(line)
    for table in report["published"]:
        for row in table["rows"]:
            line = {"table": table["title"], "source": "published", "name": row["name"]}
            numbers = row["scores"] | {"seconds": row["seconds"]}
            lines.append(line | {f"published/{key}": numbers[key] for key in numbers} | {"note": row["note"]})
    lines += [{"source": i["status"], "name": i["folder"], "note": i["reason"]} for i in report["unranked"]]

    file = io.StringIO()
    keys = dict.fromkeys(["table", "source", "rank", "name", *(key for line in lines for key in line)])
    # Quoted, so that a spreadsheet that splits at semicolons cannot start a cell inside a name.
    writer = csv.DictWriter(file, list(keys), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for line in lines:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and NOT_TEXT.match(v) else v for k, v in line.items()}
        )
    return "\N{BYTE ORDER MARK}" + file.getvalue()  # Without it, Excel does not read UTF-8.


def _table(table: Table, commands: dict[Entry, str]) -> dict[str, Any]:
    example = table.example
    return {
        "title": table.title,
        "protocol": table.protocol,
        "ranked_by": table.ranked_by.key,
        "split": example.split,
        "images": example.scored_on.images,
        "fingerprint": example.scored_on.fingerprint,
        "label_policy": example.dataset.label_policy.get("name"),
        "latency_machine": table.machine,
        "notes": list(dict.fromkeys(map(sentence, table.notes))),
        "rows": [_row(row, table, commands) for row in table.rows],
    }


def _row(row: Row, table: Table, commands: dict[Entry, str]) -> dict[str, Any]:
    entry, run = row.first, row.first.run
    return {
        "rank": row.rank,
        "name": row.name,
        "kind": entry.kind,
        "parameters": row.parameters,
        "gflops": row.gflops,
        "latency_ms": row.latency(table.machine),
        "train_seconds": row.train_seconds,
        "trained_with": "; ".join(row.trained_with) or None,
        "img_size": entry.settings.get("img_size"),
        "epochs": run and run.settings.get("epochs"),
        "stopped_early": any(e.run and e.run.stopped_early for e in row.entries),
        "pretraining": entry.pretraining,
        "training_fingerprint": entry.trained_on,
        "split_chose_checkpoint": entry.chose_checkpoint,
        "held_out_but_trained_on": run and run.images.held_out_but_trained_on,
        "baseline": row.baseline and row.baseline.name,
        "scores": {s.key: {"mean": row.mean(s), "sd": row.spread(s)} for s in table.scores},
        "differences": {
            score.key: {"difference": difference.value, "verdict": difference.verdict}
            | {key: getattr(difference.interval, key, None) for key in ("low", "high", "includes_seeds")}
            for score, difference in row.differences.items()
        },
        "runs": [
            {"folder": one_line(shown(e.folder)), "seed": e.seed, "rescore": commands[e], "scores": e.scores}
            for e in row.entries
        ],
    }
