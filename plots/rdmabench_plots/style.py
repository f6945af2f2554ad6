"""The look shared by all plots."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style

MUTED = "#555555"
CAVEAT = "#9a3c00"
FAILED = "#999999"
# Ordered by lightness alone, so it reads the same with any colour vision.
HEAT = "cividis"

# Okabe and Ito's colour-blind palette, less its yellow, which is faint on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)), (0, (2, 1)))

_SETTINGS: dict[str, Any] = {
    "text.parse_math": False,  # A case may be named "$x$".
    "svg.fonttype": "none",  # Keeps text searchable.
    "svg.hashsalt": "rdmabench",  # The same report gives the same file.
    "savefig.dpi": 150,
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],  # Like widths, for SVG viewers.
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "lines.linewidth": 1.7,
    "lines.markersize": 5,
    "image.aspect": "auto",
    "image.interpolation": "none",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "legend.handlelength": 3.2,
}


@contextmanager
def applied() -> Iterator[None]:
    """Figures must be both built and saved in here: matplotlib makes some text late."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # The SVG keeps such characters, and the PNG shows a box for each.
        warnings.filterwarnings("ignore", message="Glyph .* missing from font")
        yield


def line(index: int) -> dict[str, Any]:
    """Colour, marker and dashes all differ, so that lines survive greyscale printing."""
    index %= len(_COLOURS)
    return {"color": _COLOURS[index], "marker": _MARKERS[index], "linestyle": _DASHES[index]}
