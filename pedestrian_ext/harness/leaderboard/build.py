"""Makes a leaderboard, and writes its files."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pedestrian_ext.errors import InputError
from pedestrian_ext.evaluation.scoring import known_protocols
from pedestrian_ext.files import replacing
from pedestrian_ext.harness.leaderboard.data_files import MAKER, to_csv, to_report
from pedestrian_ext.harness.leaderboard.differences import add_differences
from pedestrian_ext.harness.leaderboard.entries import Entry, Unranked, find_entries
from pedestrian_ext.harness.leaderboard.latex import to_latex
from pedestrian_ext.harness.leaderboard.markdown import to_markdown
from pedestrian_ext.harness.leaderboard.parallel import run_jobs
from pedestrian_ext.harness.leaderboard.plots import Plot, colours_of, draw_plots
from pedestrian_ext.harness.leaderboard.published import published_tables
from pedestrian_ext.harness.leaderboard.rescoring import Sources, verify
from pedestrian_ext.harness.leaderboard.sheets import (
    Sheet,
    difference_sheet,
    published_sheet,
    ranking_sheet,
    unranked_sheet,
)
from pedestrian_ext.harness.leaderboard.tables import Table, counted, make_tables
from pedestrian_ext.pages.figures import GREY
from pedestrian_ext.pages.templates import data_uri, render

PAGE, REPORT, FIGURES = "index.html", "leaderboard.json", "figures"
FILES = (REPORT, PAGE, "leaderboard.md", "leaderboard.csv", "leaderboard.tex")


@dataclass(frozen=True)
class Leaderboard:
    page: Path
    report: dict[str, Any]  # as in leaderboard.json
    sheets: list[Sheet]  # of the measured and the unranked runs


def build_leaderboard(
    folders: Sequence[str | Path],
    out: str | Path,
    *,
    baseline: str | None = None,
    protocol: str | None = None,
    data_roots: Sequence[str | Path] = (),
    published: bool = False,
    verified: bool = False,
) -> Leaderboard:
    """docs/leaderboard.md describes the options. With ``verified``, only confirmed scores are ranked."""
    out, sources = Path(out).expanduser(), Sources(data_roots)
    known_protocols([protocol] if protocol else [])
    earlier_figures = _earlier_figures(out)
    entries, unranked = find_entries(folders)
    if verified:
        entries = [entry for entry in entries if _is_confirmed(entry, sources, unranked)]
    tables, left_out = make_tables(entries, protocol, baseline)
    unranked = sorted(unranked + left_out, key=lambda item: item.folder)
    for table in tables:
        add_differences(table, sources)

    papers = published_tables() if published else []
    commands = {entry: sources.command(entry) for table in tables for entry in table.entries}
    plots = run_jobs(draw_plots, [(table,) for table in tables], is_long=len(tables) > 2)
    figures = {
        f"{number}-{_slug(table.title)}-{plot.name}.{kind}": content
        for number, (table, drawn) in enumerate(zip(tables, plots, strict=True), start=1)
        for plot in drawn
        for kind, content in plot.files.items()
    }
    report = to_report(tables, papers, unranked, commands) | {"figures": list(figures)}
    measured = [[sheet for sheet in (ranking_sheet(t), difference_sheet(t)) if sheet] for t in tables]
    printed = [published_sheet(table) for table in papers]
    rest = [unranked_sheet(unranked)] if unranked else []
    page = render(
        Path(__file__).with_name("page.html"),
        summary=f"{counted(len(commands), 'result')} in {counted(len(tables), 'table')}"
        + (", each confirmed from its saved predictions." if verified else "."),
        sections=[_section(*parts, commands) for parts in zip(tables, measured, plots, strict=True)],
        published=printed,
        unranked=rest[0] if rest else None,
    )
    sections = measured + [[sheet] for sheet in printed]
    texts = (
        json.dumps(report, indent=1, allow_nan=False) + "\n",
        page,
        to_markdown(sections + [[sheet] for sheet in rest]),
        to_csv(report),
        to_latex(sections, left_out=len(unranked)),
    )
    files = {out / name: text.encode(errors="replace") for name, text in zip(FILES, texts, strict=True)}
    _write(files | {out / FIGURES / name: content for name, content in figures.items()})
    for name in earlier_figures - figures.keys():
        (out / FIGURES / name).unlink(missing_ok=True)
    return Leaderboard(out / PAGE, report, [sheet for sheets in measured for sheet in sheets] + rest)


def _earlier_figures(out: Path) -> set[str]:
    """The figures of the leaderboard that this one replaces. Nobody else's files are replaced."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        report = json.loads((out / REPORT).read_bytes())
        if report["made_by"] == MAKER:
            return {Path(name).name for name in report["figures"]}
    for name in FILES:
        if (out / name).exists():
            raise InputError(f"{out / name} is not from an earlier leaderboard. Choose another --out.")
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    return set()


def _is_confirmed(entry: Entry, sources: Sources, unranked: list[Unranked]) -> bool:
    try:
        verify(entry, sources)
    except (InputError, OSError) as error:
        unranked.append(Unranked(entry.folder, "unconfirmed", str(error)))
        return False
    return True


def _section(table: Table, sheets: list[Sheet], plots: list[Plot], commands: dict[Entry, str]) -> dict:
    colours = colours_of(table)
    return {
        "sheets": sheets,
        "colours": [colours.get(row, GREY) for row in table.rows],
        "plots": [(plot, data_uri(plot.files["svg"], "image/svg+xml")) for plot in plots],
        "commands": [(row.name, [commands[entry] for entry in row.entries]) for row in table.rows],
    }


def _slug(title: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", title.lower()))[:40]


def _write(files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
