"""Sheets for the terminal, which has room for only the top of a table."""

from pedestrian_ext.harness.leaderboard.build import Leaderboard
from pedestrian_ext.harness.leaderboard.sheets import BLANK, IMAGES_ONLY, MINUS, Sheet

MOST_ROWS = 15
LEFT_OUT = ("Params", "Training", "Pretraining", "Checkpoint")
# Not every console has these.
ASCII = str.maketrans({BLANK: "-", MINUS: "-", "±": "+-", "Δ": "d", IMAGES_ONLY: "*"})


def to_terminal(board: Leaderboard) -> str:
    return "\n\n".join([*map(_sheet, board.sheets), f"The whole leaderboard is {board.page}"])


def _sheet(sheet: Sheet) -> str:
    columns = []
    for place, heading in enumerate(sheet.headings):
        if heading.title not in LEFT_OUT:
            cells = [row[place] for row in sheet.rows[:MOST_ROWS]]
            texts = [heading.title, *([heading.detail] if any(h.detail for h in sheet.headings) else [])]
            texts += [" ".join(filter(None, [c.text, c.aside, c.tag and f"({c.tag})"])) for c in cells]
            texts = [text.translate(ASCII) for text in texts]
            width = max(map(len, texts))
            columns.append([text.ljust(width) if heading.is_text else text.rjust(width) for text in texts])
    lines = [sheet.title, *("  ".join(line).rstrip() for line in zip(*columns, strict=True))]
    if len(sheet.rows) > MOST_ROWS:
        lines.append(f"and {len(sheet.rows) - MOST_ROWS} more")
    footnotes = [note for note in sheet.notes if note.startswith(IMAGES_ONLY)]
    return "\n".join(lines + [note.translate(ASCII) for note in sheet.warnings + footnotes])
