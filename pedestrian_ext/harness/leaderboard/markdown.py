"""Sheets as Markdown tables."""

import html
import re
from collections.abc import Sequence

from pedestrian_ext.harness.leaderboard.sheets import Cell, Sheet


def to_markdown(sections: Sequence[Sequence[Sheet]]) -> str:
    parts = ["# Leaderboard"]
    for sheets in sections:
        for place, sheet in enumerate(sheets):
            parts += [f"{'###' if place else '##'} {_text(sheet.title)}", _text(sheet.caption), _table(sheet)]
            parts.append("\n".join(f"- {_text(note)}" for note in sheet.warnings + sheet.notes))
    return "\n\n".join(filter(None, parts)) + "\n"


def _table(sheet: Sheet) -> str:
    titles = [_text(h.title + (f" ({h.detail})" if h.detail else "")) for h in sheet.headings]
    rules = [":--" if heading.is_text else "--:" for heading in sheet.headings]
    lines = [titles, rules, *([_cell(cell) for cell in row] for row in sheet.rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell) -> str:
    text = f"**{cell.text}**" if cell.tone == "best" else _text(cell.text)
    return " ".join(filter(None, [text, _text(cell.aside), cell.tag and f"*{_text(cell.tag)}*"]))


def _text(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]#]", r"\\\g<0>", html.escape(text, quote=False))
    # Not every renderer lets a backslash escape these, which make cells, mathematics and links.
    return re.sub(r"[|$~@]|:(?=//)|(?<=www)\.", lambda found: f"&#{ord(found[0])};", text)
