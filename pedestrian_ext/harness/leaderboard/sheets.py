"""What the page, the Markdown and the LaTeX all say: headings, cells and notes as plain text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pedestrian_ext.evaluation.bootstrap import block_count
from pedestrian_ext.harness.leaderboard.columns import TITLES, Score
from pedestrian_ext.harness.leaderboard.differences import BETTER, WORSE
from pedestrian_ext.harness.leaderboard.entries import Entry, Unranked, one_line, shown
from pedestrian_ext.harness.leaderboard.published import KEYS, PublishedTable
from pedestrian_ext.harness.leaderboard.tables import Difference, Row, Table, counted

BLANK = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"
IMAGES_ONLY = "†"


@dataclass(frozen=True)
class Heading:
    title: str
    detail: str = ""  # the protocol or the unit
    is_text: bool = False
    lowest_first: bool = False


@dataclass(frozen=True)
class Cell:
    text: str = BLANK
    value: float | None = None  # to sort by
    aside: str = ""  # a spread or an interval
    tag: str = ""
    tone: str = ""  # of the tag, or else of the text: best, good, bad or warn


@dataclass(frozen=True)
class Sheet:
    title: str
    caption: str
    headings: list[Heading]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    name_column: int = 0

    @property
    def with_asides(self) -> set[int]:
        """The columns in which every cell leaves room for an aside, so that the numbers line up."""
        return {column for row in self.rows for column, cell in enumerate(row) if cell.aside}


def ranking_sheet(table: Table) -> Sheet:
    rows, example = table.rows, table.example
    sizes = [row.first.settings.get("img_size") for row in rows]
    columns = {
        Heading("#", lowest_first=True): [Cell(str(row.rank), row.rank) for row in rows],
        Heading("Model", is_text=True): [_name(row, table) for row in rows],
        **{
            Heading(one_line(s.title), s.protocol, lowest_first=s.lower_is_better): _scores(rows, s)
            for s in table.scores
        },
        Heading("Params", "M", lowest_first=True): [_number(row.parameters, 2, 1e6) for row in rows],
        Heading("GFLOPs", lowest_first=True): [_number(row.gflops, 2) for row in rows],
        Heading("Latency", "ms", lowest_first=True): [_number(r.latency(table.machine), 1) for r in rows],
        Heading("Training", "time", lowest_first=True): [_duration(row.train_seconds) for row in rows],
        Heading("Seeds"): [_number(len(row.entries) if row.first.run else None, 0) for row in rows],
        Heading("Input", "px"): _unlike_marked([_number(size, 0) for size in sizes]),
        Heading("Epochs"): _unlike_marked([_epochs(row) for row in rows]),
        Heading("Pretraining", is_text=True): _unlike_marked(
            [Cell(r.first.pretraining or BLANK) for r in rows]
        ),
        Heading("Checkpoint", "chosen on", is_text=True): [_chooser(row) for row in rows],
    }
    split, train = example.scored_on, example.dataset.splits.get("train")
    classes = example.dataset.classes
    named = ", ".join(classes) if len(classes) < 6 else f"{len(classes)} classes"
    caption = (
        f"Ranked by {table.ranked_by} on {counted(split.images, 'image')} with "
        f"{counted(split.boxes, 'target')} ({named}), under the label policy "
        f"{example.dataset.label_policy.get('name')}, fingerprint {split.fingerprint[:8]}."
    )
    if train and example.kind == "run":
        caption += f" Trained on {counted(train.images, 'image')}, fingerprint {train.fingerprint[:8]}."
    if table.apart_by:
        caption += f" The tables of this title differ in: {', '.join(table.apart_by)}."
    return Sheet(
        table.title,
        one_line(caption),
        list(columns),
        [list(cells) for cells in zip(*columns.values(), strict=True)],
        list(_ranking_notes(table)),
        [] if any(row.baseline for row in rows) else _warnings(table),
        name_column=1,
    )


def difference_sheet(table: Table) -> Sheet | None:
    rows = compared_rows(table)
    if not rows:
        return None
    scores = [score for score in table.scores if any(score in row.differences for row in rows)]
    headings = [Heading("Model", is_text=True), Heading("Baseline", is_text=True)]
    headings += [Heading(f"Δ {s.title}", s.protocol, lowest_first=s.lower_is_better) for s in scores]
    cells = [
        [Cell(row.name), _baseline(row, row.baseline), *(_difference(row.differences.get(s)) for s in scores)]
        for row in rows
        if row.baseline
    ]
    images = table.example.scored_on.images
    caption = (
        f"In points, with 95% intervals from a paired bootstrap over the {images:,} images, in "
        f"{block_count(images)} blocks of neighbours, and from the seeds where there are several."
    )
    notes = ["Where the images are frames of a few videos, an interval speaks for those scenes only."]
    if any(d.interval and not d.interval.includes_seeds for row in rows for d in row.differences.values()):
        notes.insert(
            0,
            f"{IMAGES_ONLY} One seed on each side, so seed noise is not included. The verdict is on these "
            "two checkpoints, and training again could reverse it.",
        )
    return Sheet("Differences from the baseline", caption, headings, cells, notes, _warnings(table))


def compared_rows(table: Table) -> list[Row]:
    """The rows that have a baseline, in the order of their sweeps."""

    def place(row: Row) -> tuple[int, int, int]:
        variant = row.first.variant
        return row.baseline.rank if row.baseline else 0, variant.order if variant else 0, row.rank

    return sorted((row for row in table.rows if row.baseline), key=place)


def published_sheet(table: PublishedTable) -> Sheet:
    headings = [Heading("Model", is_text=True), *(Heading(TITLES[key], "published") for key in KEYS)]
    rows = [
        [Cell(row.name, tag="see note" if row.note else "", tone="warn" if row.note else "")]
        + [_number(row.scores[key], 1, 0.01) for key in KEYS]
        for row in table.rows
    ]
    notes = [f"{row.name}: {row.note}" for row in table.rows if row.note]
    if any(row.seconds for row in table.rows):
        headings.append(Heading("Time", "s", lowest_first=True))
        for cells, row in zip(rows, table.rows, strict=True):
            cells.append(_number(row.seconds, 2))
        notes.append("The times per image are the authors', and are not comparable with our latencies.")
    caption = "The authors' figures as printed, in percent. They were not measured here, and are not ranked."
    return Sheet(table.title, caption, headings, rows, notes)


def unranked_sheet(unranked: list[Unranked]) -> Sheet:
    headings = [Heading(title, is_text=True) for title in ("Folder", "Status", "Reason")]
    rows = [
        [
            Cell(one_line(shown(item.folder))),
            Cell(item.status, tone="bad" if item.status in ("damaged", "unconfirmed") else ""),
            Cell(sentence(item.reason)),
        ]
        for item in unranked
    ]
    return Sheet("Not ranked", "These runs are in no table.", headings, rows)


def sentence(message: str) -> str:
    """A message for a page that may be published, so without the user's home folder."""
    home = Path.home()
    return one_line(message.replace(f"{home}/", "~/") if home.parent != home else message)


def signed(fraction: float) -> str:
    return f"{100 * fraction:+.2f}".replace("-", MINUS)


def _warnings(table: Table) -> list[str]:
    notes = list(dict.fromkeys(map(sentence, table.notes)))
    return notes if len(notes) <= 6 else [*notes[:5], f"leaderboard.json lists {len(notes) - 5} more."]


def _ranking_notes(table: Table) -> Iterable[str]:
    rows = table.rows
    has_seeds = any(len(row.entries) > 1 for row in rows)
    yield "Scores are in percent" + (": the mean ± the standard deviation over seeds." if has_seeds else ".")
    if any(row.first.chose_checkpoint for row in rows):
        yield "A score is optimistic where this split also chose the checkpoint."
    missing = sum(row.latency(table.machine) is None for row in rows if row.first.run)
    if table.machine:
        yield f"Latency is for one image in float32 on {one_line(table.machine)}."
        if any(table.machine in e.latencies and table.machine not in e.retimed for e in table.entries):
            yield "Unless from pedext latency, it was taken as training ended, perhaps on a busy machine."
    if missing:
        where = " on that machine" if table.machine else ""
        yield f"No latency was taken{where} for {counted(missing, 'row')}: run pedext latency."
    machines = list(dict.fromkeys(name for row in rows for name in row.trained_with))
    if len(machines) == 1:
        yield f"Training time is for one seed, without validation, on {machines[0]}."
    elif machines:
        yield f"Training times are from different hardware, and are not comparable: {'; '.join(machines)}."


def _name(row: Row, table: Table) -> Cell:
    entry, run = row.first, row.first.run
    if entry.kind == "run" and run and (leaked := run.images.held_out_but_trained_on):
        return Cell(row.name, tag=f"trained on {leaked:,} held-out images", tone="bad")
    if run and entry.trained_on != getattr(table.example.dataset.splits.get("train"), "fingerprint", None):
        return Cell(row.name, tag="trained on other data", tone="warn")
    if entry.kind == "outside":
        return Cell(row.name, tag="outside")
    return Cell(row.name, tag="baseline" if any(other.baseline is row for other in table.rows) else "")


def _scores(rows: list[Row], score: Score) -> list[Cell]:
    means = [row.mean(score) for row in rows]
    known = [mean for mean in means if mean is not None]
    best = (min if score.lower_is_better else max)(known) if len(set(known)) > 1 else None
    return [
        Cell()
        if mean is None
        else Cell(
            f"{100 * mean:.1f}",
            mean,
            aside="" if (spread := row.spread(score)) is None else f"± {100 * spread:.1f}",
            tone="best" if mean == best else "",
        )
        for row, mean in zip(rows, means, strict=True)
    ]


def _number(value: object, decimals: int, unit: float = 1) -> Cell:
    return Cell(f"{value / unit:.{decimals}f}", value) if isinstance(value, int | float) else Cell()


def _duration(seconds: float | None) -> Cell:
    if seconds is None:
        return Cell()
    if seconds < 100:
        return Cell(f"{seconds:.0f} s", seconds)
    return Cell(f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h", seconds)


def _epochs(row: Row) -> Cell:
    runs = [entry.run for entry in row.entries if entry.run]
    planned = _number(runs[0].settings.get("epochs") if runs else None, 0)
    if not any(run.stopped_early for run in runs):
        return planned
    done = sum(len(run.history) for run in runs) / len(runs)
    return Cell(f"{done:.0f} of {planned.text}", done)


def _unlike_marked(cells: list[Cell]) -> list[Cell]:
    """Draws the eye to a condition that is not the table's usual one."""
    texts = [cell.text for cell in cells if cell.text != BLANK]
    usual = max(dict.fromkeys(texts), key=texts.count, default=None)
    return [c if c.text in (usual, BLANK) else Cell(c.text, c.value, tone="warn") for c in cells]


def _chooser(row: Row) -> Cell:
    entry = row.first
    if entry.chose_checkpoint:
        return Cell("this split", tone="warn")
    if entry.run and entry.run.best and entry.checkpoint:
        return Cell(one_line(entry.run.best.split) if entry.checkpoint.name == "best.pth" else "last epoch")
    return Cell()


def _baseline(row: Row, baseline: Row) -> Cell:
    """This table is read alone, and a difference in these would be taken for the model's."""

    def conditions(entry: Entry) -> dict[str, object]:
        return {
            "input size": entry.settings.get("img_size"),
            "epochs": entry.run and entry.run.settings.get("epochs"),
            "pretraining": entry.pretraining,
        }

    ours, theirs = conditions(row.first), conditions(baseline.first)
    unlike = [key for key in ours if None not in (ours[key], theirs[key]) and ours[key] != theirs[key]]
    return (
        Cell(baseline.name, tag=f"other {', '.join(unlike)}", tone="warn") if unlike else Cell(baseline.name)
    )


def _difference(difference: Difference | None) -> Cell:
    if difference is None:
        return Cell()
    interval, tag, aside = difference.interval, difference.verdict, ""
    tone = {BETTER: "good", WORSE: "bad"}.get(difference.verdict, "")
    if interval:
        aside = f"[{signed(interval.low)}, {signed(interval.high)}]"
        if not interval.includes_seeds:
            tag, tone = f"{tag} {IMAGES_ONLY}", tone and "warn"
    return Cell(signed(difference.value), difference.value, aside, tag, tone)
