"""Scores as a table for the terminal."""

from collections.abc import Mapping

from pedestrian_ext.evaluation.curves import Scores

HEADINGS = {"precision": "P", "recall": "R", "ap50": "AP50", "ap": "AP50:95", "mr2": "MR-2", "ji": "JI"}


def format_scores(scores: Mapping[str, Scores]) -> str:
    """A row in percent for each protocol, then for its subsets and, if there are several, its classes."""
    entries = []
    for protocol, result in scores.items():
        classes = [(name, entry) for name, entry in result["classes"].items() if _has_targets(entry)]
        parts = [*result.get("subsets", {}).items(), *(classes if len(classes) > 1 else ())]
        entries += [(protocol, result), *((f"  {name}", entry) for name, entry in parts)]
    keys = [key for key in HEADINGS if any(key in entry for _, entry in entries)]
    rows = [("", [HEADINGS[key] for key in keys])]
    rows += [(name, [_cell(entry, key) for key in keys]) for name, entry in entries]
    width = max(len(name) for name, _ in rows)
    return "\n".join(
        (name.ljust(width) + "".join(c.rjust(9) for c in cells)).rstrip() for name, cells in rows
    )


def _has_targets(entry: Scores) -> bool:
    return any(entry.get(key) is not None for key in HEADINGS)


def _cell(entry: Scores, key: str) -> str:
    if key not in entry:
        return ""
    return "-" if entry[key] is None else f"{100 * entry[key]:.2f}"
