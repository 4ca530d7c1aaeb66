"""Sorts entries into tables of what may be ranked together, with one row for each experiment."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath

from pedestrian_ext.data.cache import digest
from pedestrian_ext.errors import InputError, nearest
from pedestrian_ext.evaluation.bootstrap import Interval
from pedestrian_ext.harness.leaderboard.columns import SHOWN, Score, ranking_score, shown_scores
from pedestrian_ext.harness.leaderboard.entries import Entry, Unranked, one_line, shown, weights_name

LONGEST_SUFFIX = 48


@dataclass(frozen=True)
class Difference:
    value: float
    interval: Interval | None
    verdict: str


@dataclass(eq=False)
class Row:
    name: str
    entries: list[Entry]  # one for each seed
    copies: list[Entry]  # the same results in other folders, perhaps of other sweeps
    rank: int = 0
    baseline: Row | None = None
    differences: dict[Score, Difference] = field(default_factory=dict)

    @property
    def first(self) -> Entry:
        return self.entries[0]

    def values(self, score: Score) -> list[float]:
        """Every seed's score, or none."""
        values = [entry.scores[score.key] for entry in self.entries if score.key in entry.scores]
        return values if len(values) == len(self.entries) else []

    def mean(self, score: Score) -> float | None:
        return statistics.fmean(values) if (values := self.values(score)) else None

    def spread(self, score: Score) -> float | None:
        return statistics.stdev(values) if len(values := self.values(score)) > 1 else None

    def latency(self, machine: str | None) -> float | None:
        """Figures from ``pedext latency`` outrank those taken at the end of training."""
        entries = self.entries + self.copies
        times = [entry.retimed[machine] for entry in entries if machine in entry.retimed]
        times = times or [entry.latencies[machine] for entry in entries if machine in entry.latencies]
        return statistics.median(times) if times else None

    @property
    def parameters(self) -> int | None:
        return int(self.first.run.parameters) if self.first.run else None

    @property
    def gflops(self) -> float | None:
        return self.first.run.gflops if self.first.run and self.first.is_as_trained else None

    @property
    def train_seconds(self) -> float | None:
        times = [e.run.timings.train_seconds for e in self.entries if e.run and e.run.timings.train_seconds]
        return statistics.fmean(times) if times else None

    @property
    def trained_with(self) -> list[str]:
        names = []
        for hardware in (entry.run.hardware for entry in self.entries if entry.run):
            name = hardware.gpu or f"{hardware.cpu}, {counted(hardware.threads or 1, 'thread')}"
            names.append(one_line(name if hardware.processes == 1 else f"{hardware.processes} x {name}"))
        return list(dict.fromkeys(names))


@dataclass(eq=False)
class Table:
    protocol: str
    rows: list[Row]
    title: str = ""
    apart_by: list[str] = field(default_factory=list)  # from the other tables of its title
    notes: list[str] = field(default_factory=list)  # on what could not be done

    @property
    def ranked_by(self) -> Score:
        return ranking_score(self.protocol)

    @property
    def entries(self) -> list[Entry]:
        return [entry for row in self.rows for entry in row.entries]

    @property
    def example(self) -> Entry:
        """An entry that stands for the table's data."""
        return min(self.entries, key=lambda entry: (entry.kind != "run", entry.folder))

    @cached_property
    def scores(self) -> list[Score]:
        present = {key for entry in self.entries for key in entry.scores}
        return shown_scores(self.protocol, present, self.example.dataset.classes)

    @cached_property
    def machine(self) -> str | None:
        """The one machine whose latencies are shown: that which timed the most rows."""
        timed = Counter(
            m for row in self.rows for m in {m for e in row.entries + row.copies for m in e.latencies}
        )
        retimed = Counter(machine for entry in self.entries for machine in entry.retimed)
        return max(sorted(timed), key=lambda machine: (timed[machine], retimed[machine]), default=None)


def make_tables(
    entries: list[Entry], protocol: str | None, baseline: str | None
) -> tuple[list[Table], list[Unranked]]:
    tables, unranked = [], {}
    if protocol and entries and not any(ranking_score(protocol).key in entry.scores for entry in entries):
        raise InputError(f"No run has a score by the protocol '{protocol}'. Leave --protocol out.")
    for comparable in _by_data(entries):
        # The papers' own configs choose their checkpoints by the papers' rule, and are ranked by it too.
        rules = {
            str(entry.run.settings.get("best_by")).partition("/")[0] for entry in comparable if entry.run
        }
        wanted = [protocol or ("paper" if rules == {"paper"} else "coco"), *SHOWN]
        for name in wanted:
            scored = [entry for entry in comparable if ranking_score(name).key in entry.scores]
            comparable = [entry for entry in comparable if ranking_score(name).key not in entry.scores]
            if scored:
                tables.append(_table(name, scored))
        for entry in comparable:
            unranked[entry] = Unranked(entry.folder, "unscored", "It lacks its protocols' main scores.")
    for table in tables:
        _choose_baselines(table, baseline)
        for row in table.rows:
            for copy in row.copies:
                same = next(entry for entry in row.entries if entry.seed == copy.seed)
                unranked[copy] = Unranked(
                    copy.folder, "repeat", f"It repeats {shown(same.folder)}, seed and all."
                )
    if baseline is not None and not any(_named(table, baseline) for table in tables):
        names = {row.name for table in tables for row in table.rows}
        raise InputError(
            f"--baseline is '{baseline}', which names no finished run. {nearest(baseline, names)}"
        )
    tables.sort(key=lambda table: (_title(table).casefold(), -len(table.rows)))
    for alike in grouped(tables, _title):
        for number, table in enumerate(alike, start=1):
            table.title = _title(table) + (f" ({number} of {len(alike)})" if len(alike) > 1 else "")
            own = _conditions(table)
            table.apart_by = [key for key in own if any(_conditions(t)[key] != own[key] for t in alike)]
    return tables, list(unranked.values())


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _folders(entry: Entry) -> str:
    return str((entry.settings.get("data_root"), entry.settings.get("image_root")))


def _by_data(entries: list[Entry]) -> Iterable[list[Entry]]:
    def training(entry: Entry) -> Hashable:
        return entry.split, entry.trained_on, entry.run and entry.run.images.bytes

    for scored_alike in grouped(entries, lambda e: digest(e.scored_on.fingerprint, e.dataset.label_policy)):
        groups = grouped((entry for entry in scored_alike if entry.kind == "run"), training)
        # Equal labels may belong to other images, such as foggy copies, and a test records only their folder.
        for tests in grouped((entry for entry in scored_alike if entry.kind == "test"), _folders):
            hosts = [group for group in groups if _folders(tests[0]) in map(_folders, group)]
            for group in hosts:
                group += tests
            groups += [] if hosts else [tests]
        outside = [entry for entry in scored_alike if entry.kind == "outside"]
        yield from (group + outside for group in groups or [[]])


def _table(protocol: str, entries: list[Entry]) -> Table:
    rows = []
    for repeats in grouped(entries, lambda entry: (entry.name, digest(entry.experiment))):
        # A seed that was run twice is not a second sample.
        seeds = grouped(sorted(repeats, key=lambda entry: entry.seed or 0), lambda entry: entry.seed)
        rows.append(
            Row(repeats[0].name, [same[0] for same in seeds], [e for same in seeds for e in same[1:]])
        )
    for namesakes in grouped(rows, lambda row: row.name):
        if len(namesakes) > 1:
            for row, suffix in zip(namesakes, _distinctions(namesakes), strict=True):
                row.name += f" ({one_line(suffix)})"
    score = ranking_score(protocol)
    rows.sort(key=lambda row: ((row.mean(score) or 0) * (1 if score.lower_is_better else -1), row.name))
    for place, row in enumerate(rows):
        is_tied = place > 0 and row.mean(score) == rows[place - 1].mean(score)
        row.rank = rows[place - 1].rank if is_tied else place + 1
    return Table(protocol, rows)


def _distinctions(rows: list[Row]) -> list[str]:
    """What tells experiments of one name apart: a few settings if they suffice, else their folders."""
    experiments = [row.first.experiment for row in rows]
    chosen: list[str] = []
    suffixes = [""] * len(rows)
    for key in sorted({key for keys in experiments for key in keys} - {"folder"}, key=lambda k: (len(k), k)):
        longer = [
            ", ".join(f"{k.rpartition('.')[2]}={weights_name(str(facts.get(k)))}" for k in [*chosen, key])
            for facts in experiments
        ]
        if len(set(longer)) > len(set(suffixes)):
            chosen, suffixes = [*chosen, key], longer
    is_known = all(row.first.run for row in rows)
    if is_known and len(set(suffixes)) == len(rows) and max(map(len, suffixes)) <= LONGEST_SUFFIX:
        return suffixes
    common = os.path.commonpath([row.first.folder.parent for row in rows])
    return [row.first.folder.relative_to(common).as_posix() for row in rows]


def _named(table: Table, name: str) -> list[Row]:
    name = one_line(name)
    return [row for row in table.rows if row.name == name] or [r for r in table.rows if r.first.name == name]


def _choose_baselines(table: Table, baseline: str | None) -> None:
    if baseline is not None and (named := _named(table, baseline)):
        if len(named) > 1:
            raise InputError(f"--baseline '{baseline}' could be {' or '.join(repr(r.name) for r in named)}.")
        for row in table.rows:
            row.baseline = None if row is named[0] else named[0]
        return
    for row in table.rows:
        for entry in row.entries + row.copies:
            if entry.variant and entry.variant.baseline and not row.baseline:
                name = one_line(entry.variant.baseline)
                others = [other for other in table.rows if other.first.name == name and other is not row]
                row.baseline = max(others, key=lambda other: _kinship(entry, other), default=None)
                if not others:
                    table.notes.append(f"The baseline '{name}' has no finished run in this table.")


def _kinship(entry: Entry, row: Row) -> tuple[bool, int, int]:
    """Highest for a row of the entry's own sweep, then for one trained alike, then for one that lies near."""
    return max(
        (
            bool(other.variant and entry.variant and other.variant.sweep == entry.variant.sweep),
            sum(
                v == other.experiment.get(k)
                for k, v in entry.experiment.items()
                if not k.startswith("model.")
            ),
            len(os.path.commonpath([entry.folder, other.folder])),
        )
        for other in row.entries + row.copies
    )


def _conditions(table: Table) -> dict[str, object]:
    entry = table.example
    return {
        "scored labels": entry.scored_on.fingerprint,
        "label policy": entry.dataset.label_policy,
        "training labels": entry.trained_on,
        "image files": entry.run.images.bytes if entry.run and entry.kind == "run" else _folders(entry),
        "protocol": table.protocol,
    }


def _title(table: Table) -> str:
    entry = table.example
    name = entry.variant.dataset if entry.variant and entry.kind == "run" else None
    return one_line(f"{name or PurePath(str(entry.settings.get('data_root'))).name}, {entry.split}")
