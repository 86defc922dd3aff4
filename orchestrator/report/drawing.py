"""Figures as inline SVG, in the one style of all our pages."""

import io
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

# Okabe and Ito's palette, made for people without full colour vision.
BLUE, VERMILION, GREY = "#0072b2", "#d55e00", "#999999"
PALETTE = (BLUE, VERMILION, "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "orchestrator",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}


def drawn(figures: Iterable[tuple[str, Figure]]) -> list[tuple[str, Markup]]:
    """Turns captioned figures into SVG. Pass a generator: a figure gets the style only if it is made in here."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        return [(caption, _svg(figure)) for caption, figure in figures]


def new_axes(height: float = 2.7, left: float = 0.14, bottom: float = 0.18, width: float = 5.6) -> tuple[Figure, Any]:
    """A figure and its axes, with room above them for `add_legend`."""
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((left, bottom, 0.96 - left, 1 - 0.3 / height - bottom))
    axes.locator_params(nbins=4)
    return figure, axes


def add_legend(axes: Any) -> None:
    """Puts the legend above the axes, where it covers no data and no other label."""
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1, handlelength=1.6)


def _svg(figure: Figure) -> Markup:
    output, metadata = io.StringIO(), dict.fromkeys(("Date", "Creator", "Format", "Type"))
    figure.savefig(output, format="svg", dpi=110, metadata=metadata)
    return Markup("<svg" + output.getvalue().partition("<svg")[2])
