"""The findings as one HTML page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pedestrian_ext.analysis.findings import Findings
from pedestrian_ext.analysis.galleries import NAMES, Galleries
from pedestrian_ext.analysis.passes import STOPS, VISIBILITIES, describe
from pedestrian_ext.pages.figures import legend, styled, to_bytes
from pedestrian_ext.pages.templates import data_uri, render

FEW = 30  # people, below which a bin's recall is shown faded


def fill_page(findings: Sequence[Findings], values: dict[str, Any]) -> str:
    galleries, runs = Galleries(findings), range(len(findings))
    worst = galleries.worst()
    better = [galleries.better(run) for run in runs] if len(runs) == 2 else []
    pairs = [views for gallery in (worst, *better) for views in gallery]
    return render(
        Path(__file__).with_name("page.html"),
        values=values,
        findings=findings,
        names=NAMES,
        few=FEW,
        describe=describe,
        bin_name=_bin_name,
        # Each whole image is embedded once, however many views show it.
        shared={uri: n for n, uri in enumerate(dict.fromkeys(views[0].picture.uri for views in pairs))},
        worst=worst,
        better=better,
        unlabelled=[galleries.unlabelled(run) for run in runs],
        removed=[galleries.removed(run) for run in runs],
        weather=[galleries.weather(run) for run in runs],
        charts={name: _chart(values["runs"], name) for name in ("fog", "low_light") if values["sample"]},
    )


def _bin_name(trait: str, entry: dict[str, Any]) -> str:
    low, high = entry["low"], entry["high"]
    if low is None:
        return "unknown"
    if high is None:
        return f"{low} or more"
    if trait == "density":
        return f"{max(low, 1)} to {high - 1}"
    return f"{low} to {high}" if low else f"under {high}"


def _chart(runs: Sequence[dict[str, Any]], condition: str) -> str:
    ticks = [f"{v} m" for v in VISIBILITIES] if condition == "fog" else [f"1/{2**s}" for s in STOPS]
    with styled():
        figure = Figure((6.4, 2.7), layout="constrained")
        axes, lines = figure.subplots(), []
        for run in runs:
            aps = [100 * t["ap50"] for t in run["simulated"] if t["condition"] in ("clear", condition)]
            lines += axes.plot(["as recorded", *ticks], aps, marker="o", clip_on=False)
        axes.set_xlabel(
            "Visibility in simulated fog" if condition == "fog" else "Simulated share of the light"
        )
        axes.set_ylabel("AP50 (%)")
        axes.set_ylim(0, max(1, *(110 * t["ap50"] for run in runs for t in run["simulated"])))
        legend(axes, lines, [run["name"] for run in runs])
        return data_uri(to_bytes(figure), "image/svg+xml")
