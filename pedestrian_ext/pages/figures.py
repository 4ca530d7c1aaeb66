"""Matplotlib figures in the pages' look, whatever the user's own settings, and with names kept as text."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#332288", "#882255", "#999933", "#222222"),
)
GREY = "#c4c9d1"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # so a logarithmic axis needs a plain formatter
    "font.size": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#667085",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",  # The browser has fonts for scripts that Matplotlib lacks.
    "svg.hashsalt": "pedestrian_ext",
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
}
UNDATED = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


@contextmanager
def styled() -> Iterator[None]:
    """Make a ``matplotlib.figure.Figure``, draw on it and call ``to_bytes`` inside this block."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def to_bytes(figure: Figure, kind: str = "svg") -> bytes:
    """An SVG or PDF file. The same figure always gives the same bytes."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, metadata=UNDATED[kind])
    return file.getvalue()


def label(name: str, longest: int = 40) -> str:
    """A name on one line, shortened in the middle, since variants often differ only at the end."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= longest else f"{name[: longest // 2 - 1]}…{name[-(longest // 2) :]}"


def legend(where: Axes | Figure, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    """A legend that also shows the names with a leading underscore, which Matplotlib would leave out."""
    texts = where.legend(handles, ["-"] * len(handles), **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set_text(label(name))
