"""Sheets as booktabs tables, in a file that pdflatex compiles alone or as part of a paper."""

import unicodedata
from collections.abc import Sequence

from pedestrian_ext.harness.leaderboard.sheets import BLANK, MINUS, Cell, Sheet

ROWS_ON_A_PAGE = 40
START = r"""% Compile this file, or \input it into a document that loads booktabs and graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\pedextpage{}\def\pedextend{}
\else
  \documentclass{article}
  \usepackage[margin=2cm]{geometry}
  \usepackage{booktabs,graphicx}
  \def\pedextpage{\clearpage}\def\pedextend{\end{document}}
  \begin{document}
\fi
"""
SYMBOLS = {
    **{letter: f"\\{letter}" for letter in "#$%&_"},
    **{letter: f"{{{letter}}}" for letter in "[]*`"},  # After \\ or !, they would be read as syntax.
    **{"\\": r"$\backslash$", "{": r"$\{$", "}": r"$\}$", "~": r"\~{}", "^": r"\^{}", '"': r'\texttt{"}'},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "†": r"$\dagger$", BLANK: "--", MINUS: "$-$"},
    **{"\N{EM DASH}": "---", "\N{MULTIPLICATION SIGN}": r"$\times$", "→": r"$\to$", "…": r"\dots{}"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
    **{"λ": r"$\lambda$", "Λ": r"$\Lambda$"},  # Unicode spells it 'lamda'.
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def to_latex(sections: Sequence[Sequence[Sheet]], left_out: int) -> str:
    parts = [START]
    if left_out:
        parts.append(f"% Runs that are not ranked: {left_out}. leaderboard.md lists them.\n")
    for sheets in sections:
        for place, sheet in enumerate(sheets):
            title = f"{sheets[0].title}: {sheet.title.lower()}" if place else sheet.title
            for start in range(0, len(sheet.rows), ROWS_ON_A_PAGE):
                caption = f"{title}, continued." if start else f"{title}. {sheet.caption}"
                parts.append(_table(sheet, caption, sheet.rows[start : start + ROWS_ON_A_PAGE]))
        parts.append("\\pedextpage\n")
    return "\n".join([*parts, *([] if sections else ["No run has finished.\n"]), "\\pedextend\n"])


def _table(sheet: Sheet, caption: str, rows: list[list[Cell]]) -> str:
    # A verdict gets a column of its own, so that the numbers before it line up.
    judged = [not h.is_text and any(row[n].tag for row in rows) for n, h in enumerate(sheet.headings)]
    alignment = "".join(
        "l" if h.is_text else "r@{ }l" if judged[n] else "r" for n, h in enumerate(sheet.headings)
    )

    def line(cells: list[Cell]) -> str:
        return " & ".join(map(_cell, cells, judged, strict=True)) + r" \\"

    notes = _text(" ".join(sheet.warnings + sheet.notes))
    lines = [
        r"\begin{table}[htbp]\centering\small",
        rf"\caption{{{_text(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([Cell(heading.title) for heading in sheet.headings]),
        line([Cell(heading.detail) for heading in sheet.headings]),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _cell(cell: Cell, tag_apart: bool) -> str:
    text = rf"\textbf{{{cell.text}}}" if cell.tone == "best" else _text(cell.text)
    tag = cell.tag and rf"\textit{{{_text(cell.tag)}}}"
    return " ".join(filter(None, [text, _text(cell.aside), "&" * tag_apart, tag]))


def _text(text: str) -> str:
    text = text.replace("--", "-\0-").replace("--", "-\0-")  # Two hyphens would make a dash.
    return "".join(map(_letter, unicodedata.normalize("NFC", text))).replace("\0", "{}")


def _letter(letter: str) -> str:
    """ASCII, so that no package or font is needed. A letter that TeX's own fonts lack is given by number."""
    if letter in SYMBOLS or letter.isascii():
        return SYMBOLS.get(letter, letter)
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return rf"\{ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[U+{ord(letter):04X}]}}"
