"""A table's figures. Margins are worked out here, since Matplotlib's layout engines triple the time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pedestrian_ext.evaluation.boxes import Floats
from pedestrian_ext.evaluation.curves import PLOTTED_FPPI, RECALLS
from pedestrian_ext.harness.leaderboard.differences import BETTER, WORSE
from pedestrian_ext.harness.leaderboard.records import Curves, Epoch
from pedestrian_ext.harness.leaderboard.sheets import IMAGES_ONLY, compared_rows
from pedestrian_ext.harness.leaderboard.tables import Row, Table
from pedestrian_ext.pages.figures import COLOURS, GREY, label, legend, styled, to_bytes

KINDS = ("svg", "pdf")
MOST_DIFFERENCES = 24
WIDTH, PLOT_HEIGHT, LEGEND_LINE = 4.8, 2.5, 0.17  # inches
MARKERS = "osD^vP<X>h"
DASHES = ("-", "--", "-.")  # for print without colour
Points = dict[Row, tuple[Floats, Floats]]


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    files: dict[str, bytes]  # by kind


def colours_of(table: Table) -> dict[Row, str]:
    """The baselines and the best rows get a colour each. Any more could not be told apart, and are grey."""
    baselines = {row.baseline for row in table.rows}
    chosen = sorted(table.rows, key=lambda row: row.rank > 3 and row not in baselines)[: len(COLOURS)]
    return dict(zip(sorted(chosen, key=table.rows.index), COLOURS, strict=False))


def draw_plots(table: Table) -> list[Plot]:
    with styled():
        return [
            Plot(name, caption, {kind: to_bytes(figure, kind) for kind in KINDS})
            for name, caption, figure in _figures(table)
        ]


def _figures(table: Table) -> Iterator[tuple[str, str, Figure]]:
    score, protocol = table.ranked_by, table.protocol
    compared = [row for row in compared_rows(table) if score in row.differences]
    if rows := [row for row in compared if row.differences[score].interval]:
        first = f" The first {MOST_DIFFERENCES} of {len(rows)}." if len(rows) > MOST_DIFFERENCES else ""
        caption = f"Differences from the baseline, with 95% intervals. Grey is within noise.{first}"
        yield "differences", caption, _differences(table, rows[:MOST_DIFFERENCES])

    for name, axis, caption, cost in (
        ("latency", "Latency (ms)", f"latency on {table.machine}", lambda row: row.latency(table.machine)),
        ("gflops", "GFLOPs", "computation for one image", lambda row: row.gflops),
    ):
        if costs := {row: value for row in table.rows if (value := cost(row))}:
            caption = f"Accuracy against {caption}. The line joins the rows that no cheaper row beats."
            yield name, caption, _trade_off(table, costs, axis)

    if points := _curves(table, RECALLS, lambda curves: curves.pr.precision):
        figure, axes = _lines(table, points, "Recall", "Precision")
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
        yield "precision-recall", f"Precision against recall at IoU 0.5 ({protocol}).", figure

    if points := _curves(table, PLOTTED_FPPI, lambda curves: curves.mr.miss_rate):
        points = {row: (x, np.maximum(y, 0.001)) for row, (x, y) in points.items()}
        figure, axes = _lines(table, points, "False positives per image", "Miss rate")
        lowest = min(y.min() for _, y in points.values())
        axes.set(xscale="log", yscale="log", xlim=(0.001, 10), ylim=(min(0.9 * lowest, 0.5), 1.02))
        _plain_ticks(axes.xaxis, [1])
        _plain_ticks(axes.yaxis, list(range(1, 10)) if lowest > 0.15 else [1, 2, 3, 5])
        axes.axvspan(0.01, 1, color="#f3f5f8", zorder=0)
        caption = f"Miss rate at IoU 0.5 ({protocol}). MR-2 is its average over the shaded range."
        yield "miss-rate", caption, figure

    for name, axis, caption, value, scale in (
        (
            "validation",
            f"Validation {score}, %",
            "Validation by epoch.",
            lambda epoch: epoch.val.get(score.key),
            100,
        ),
        (
            "loss",
            "Training loss",
            "Training loss by epoch. Only models with one loss are comparable.",
            lambda epoch: epoch.loss,
            1,
        ),
    ):
        if points := _histories(table, value, scale):
            figure, axes = _lines(table, points, "Epoch", axis)
            axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
            yield name, caption, figure


def _curves(table: Table, x: Floats, pick: Callable[[Curves], list[float]]) -> Points:
    points: Points = {}
    for row in table.rows:
        if seeds := [pick(c) for entry in row.entries if (c := entry.metrics[table.protocol].curves)]:
            points[row] = x, np.mean(seeds, axis=0)
    return points


def _histories(table: Table, pick: Callable[[Epoch], float | None], scale: float) -> Points:
    points: Points = {}
    for row in table.rows:
        runs = [entry.run for entry in row.entries if entry.run and entry.kind == "run"]
        seeds = [{e.epoch: value for e in run.history if (value := pick(e)) is not None} for run in runs]
        if seeds and (epochs := sorted(set(seeds[0]).intersection(*seeds))):
            points[row] = np.array(epochs), scale * np.mean([[s[e] for e in epochs] for s in seeds], axis=0)
    return points


def _canvas(table: Table, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    """All of a table's figures have one size, with room for the legend below."""
    below = 0.6 + LEGEND_LINE * ceil(min(len(table.rows), len(COLOURS) + 1) / _legend_columns(table))
    height = below + PLOT_HEIGHT + 0.1
    figure = Figure((WIDTH, height))
    axes = figure.add_axes(
        (0.135, below / height, 0.835, PLOT_HEIGHT / height), xlabel=x_label, ylabel=y_label
    )
    return figure, axes


def _legend_columns(table: Table) -> int:
    return max(66 // (max(7, *(len(row.name) for row in colours_of(table))) + 7), 1)


def _legend(table: Table, figure: Figure, handles: dict, others: int) -> None:
    names = [row.name if row else f"{others} more" for row in handles]
    legend(
        figure,
        list(handles.values()),
        names,
        loc="lower center",
        ncols=_legend_columns(table),
        borderaxespad=0,
        columnspacing=1.2,
    )


def _lines(table: Table, points: Points, x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure, axes = _canvas(table, x_label, y_label)
    colours, handles = colours_of(table), dict[Row | None, object]()
    for place, (row, colour) in enumerate(colours.items()):
        if row in points:
            marker = MARKERS[place] if len(points[row][0]) < 3 else None
            [handles[row]] = axes.plot(
                *points[row],
                color=colour,
                linestyle=DASHES[place % 3],
                marker=marker,
                zorder=2.4 - place / 100,
            )
    if others := [np.column_stack(xy) for row, xy in points.items() if row not in colours]:
        handles[None] = axes.add_collection(LineCollection(others, colors=GREY, linewidths=0.6, zorder=1.5))
        axes.autoscale_view()
    _legend(table, figure, handles, len(others))
    return figure, axes


def _trade_off(table: Table, costs: dict[Row, float], x_label: str) -> Figure:
    score, colours, handles = table.ranked_by, colours_of(table), dict[Row | None, object]()
    figure, axes = _canvas(table, x_label, f"{score}, %")
    points = {row: (cost, 100 * (row.mean(score) or 0)) for row, cost in costs.items()}
    for place, (row, colour) in enumerate(colours.items()):
        if row in points:
            x, y = points[row]
            if spread := 100 * (row.spread(score) or 0):
                axes.plot([x, x], [y - spread, y + spread], color=colour, linewidth=1)
            [handles[row]] = axes.plot(
                x, y, MARKERS[place], color=colour, markersize=7, markeredgecolor="white", markeredgewidth=0.5
            )
    if others := [point for row, point in points.items() if row not in colours]:
        [handles[None]] = axes.plot(*np.transpose(others), "o", color=GREY, markersize=3.5, zorder=1.6)
    front: list[tuple[float, float]] = []
    for row in table.rows:  # from the best down
        if row in points and (not front or points[row][0] < front[-1][0]):
            front.append(points[row])
    axes.plot(*np.transpose(front), color=GREY, linewidth=1, zorder=1.5)
    if max(costs.values()) > 10 * min(costs.values()):
        axes.set_xscale("log")
        _plain_ticks(axes.xaxis, [1, 2, 5])
    axes.margins(0.08)
    _legend(table, figure, handles, len(others))
    return figure


def _differences(table: Table, rows: list[Row]) -> Figure:
    score = table.ranked_by
    figure, axes = _canvas(table, f"Δ {score}, points", "")
    inches = figure.get_figheight()
    names, place, baseline = {}, 0, None
    for row in rows:
        if row.baseline and row.baseline is not baseline:
            baseline, place = row.baseline, place + 1
            names[place] = f"against {label(baseline.name, 24)}", "bold"
        difference, place = row.differences[score], place + 1
        assert difference.interval is not None
        colour = {BETTER: COLOURS[2], WORSE: COLOURS[1]}.get(difference.verdict, "#7b8494")
        axes.plot([100 * difference.interval.low, 100 * difference.interval.high], [place] * 2, color=colour)
        axes.plot(100 * difference.value, place, "o", color=colour, markersize=5)
        mark = "" if difference.interval.includes_seeds else f" {IMAGES_ONLY}"
        names[place] = label(row.name, 30) + mark, "normal"
    size = min(8.0, 0.8 * 72 * (inches - 0.75) / place)
    for height, (name, weight) in names.items():
        axes.text(
            -0.02,
            height,
            name,
            transform=axes.get_yaxis_transform(),
            ha="right",
            va="center",
            size=size,
            weight=weight,
        )
    left = 0.04 + 0.0148 * max(len(name) for name, _ in names.values())
    axes.set_position((left, 0.65 / inches, 0.975 - left, 1 - 0.75 / inches))
    if any(name.endswith(IMAGES_ONLY) for name, _ in names.values()):
        figure.text(0.975, 0.05 / inches, f"{IMAGES_ONLY} Seed noise is not included.", ha="right", size=7.5)
    axes.axvline(0, color="#222222", linewidth=0.8, zorder=1.5)
    axes.set(yticks=[], ylim=(place + 0.8, 0.4))
    axes.spines["left"].set_visible(False)
    return figure


def _plain_ticks(axis: Axis, steps: list[int]) -> None:
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=20))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())
