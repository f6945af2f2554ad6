"""Each case of a mesh as a matrix: a row for each client, and a column for each server."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from .. import labels, style
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel
from ..measures import BANDWIDTH, MESSAGE_RATE, Measure, latency
from ..model import Matrix, Mesh, MeshCase
from ..series import Subject

# Smaller cells would be under three pixels wide, and a slow one could vanish.
_MAX_CELLS = 256
# These patterns fill one line of the matrix, which needs more width to show its colour.
_MAX_CELLS_BY_PATTERN = {"ring": 64, "incast": 64}
_MAX_WRITTEN_RANKS = 12
_MAX_NAMED_RANKS = 32
_BLANK = "#ececec"
_ALERT = "#d7191c"


def plots(mesh: Mesh, several: bool) -> Iterator[Plot]:
    subjects = {case.name: Subject("mesh", case.name, []) for case in mesh.cases}
    block = _block(mesh)
    for case in mesh.cases:
        if np.isnan(case.matrix).all():
            continue
        notes = [
            f"Each cell is the worst of {block} by {block} pairs."
            if block > 1
            else "Each cell is the mean of a pair's repeats.",
            "Darker is worse.",
            f"Fairness {case.fairness:.3f}." if case.fairness is not None else "",
            f"Failed flows: {case.failed_flows:,}." if case.failed_flows else "",
        ]
        yield Plot(
            subjects[case.name],
            f"{_measure(case).title} by pair, {case.settings}" + f", {mesh.origin.label}" * several,
            [Panel("", [])],
            partial(_draw, mesh, case),
            notes,
            panel_inches=6 if mesh.ranks <= 8 else 8,
            origins=[mesh.origin],
        )


def _measure(case: MeshCase) -> Measure:
    if case.metric in labels.LATENCY_METRICS:
        return latency(case.metric)
    known = {"gbits_per_sec": BANDWIDTH, "messages_per_sec": MESSAGE_RATE}
    name = labels.metric(case.metric)
    text = partial(labels.quantity, case.metric)
    return known.get(case.metric) or Measure(name, name, lambda _: None, text, text)


def _block(mesh: Mesh) -> int:
    return math.ceil(mesh.ranks / _MAX_CELLS_BY_PATTERN.get(mesh.pattern, _MAX_CELLS))


def _worst(matrix: Matrix, block: int, is_latency: bool) -> Matrix:
    cells = math.ceil(len(matrix) / block)
    padded = np.pad(matrix, (0, cells * block - len(matrix)), constant_values=np.nan)
    pick = np.fmax if is_latency else np.fmin
    worst: Matrix = pick.reduce(padded.reshape(cells, block, cells, block), axis=(1, 3))
    return worst


def _draw(mesh: Mesh, case: MeshCase, canvas: Canvas) -> Legend:
    axes, measure, block = canvas.axes, _measure(case), _block(mesh)
    low, high = float(np.nanmin(case.matrix)), float(np.nanmax(case.matrix))
    logarithmic = measure.is_latency and 0 < 10 * low < high
    if logarithmic:
        norm: Normalize = LogNorm(low, high)
    elif measure.is_latency:
        # Never so narrow a range that noise looks like a fault.
        norm = Normalize(low * 0.95, max(high, 2 * low) or 1)
    else:
        norm = Normalize(0, high * 1.02 or 1)
    colours = matplotlib.colormaps[style.HEAT + "_r" * measure.is_latency]
    grid = _worst(case.matrix, block, measure.is_latency)
    edge = len(grid) * block - 0.5
    image = axes.imshow(
        grid,
        cmap=colours.with_extremes(bad=_BLANK),
        norm=norm,
        extent=(-0.5, edge, edge, -0.5),
        aspect="auto",
        interpolation="none",
    )
    bar = axes.figure.colorbar(image, ax=axes, pad=0.03, aspect=30)
    if logarithmic:
        bar.locator = LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    bar.formatter = FuncFormatter(lambda value, _: measure.tick(value))
    bar.set_label(_bar_label(case, measure))

    if mesh.ranks <= _MAX_WRITTEN_RANKS:
        for row, column in np.argwhere(~np.isnan(grid)).tolist():
            value = float(grid[row, column])
            is_light = (norm(value) > 0.5) != measure.is_latency
            text = measure.tick(float(f"{value:.3g}"))
            ink = "black" if is_light else "white"
            axes.text(column, row, text, ha="center", va="center", size=8.5, color=ink)
    _rank_axes(axes, mesh)
    legend = _marks(axes, mesh, case) | {"no figure": Patch(facecolor=_BLANK, edgecolor="#999999")}
    if case.typical is not None:
        typical = bar.ax.axhline(case.typical, color=_ALERT, linewidth=2, clip_on=False)
        legend[f"typical, {measure.text(case.typical)}"] = typical
    # The usual place for a legend holds the colour bar.
    handles, texts = list(legend.values()), list(legend)
    axes.figure.legend(handles, texts, loc="outside lower center", ncols=6, handlelength=1.4)
    return {}


def _bar_label(case: MeshCase, measure: Measure) -> str:
    definition = labels.setting("definition", case.definition or None)
    if measure.is_latency and definition:
        return f"{measure.axis_label} ({labels.wrapped(definition, 32, 1)})"
    return labels.wrapped(measure.axis_label, 60, 1)


def _rank_axes(axes: Axes, mesh: Mesh) -> None:
    ranks = range(mesh.ranks)
    if mesh.ranks <= _MAX_NAMED_RANKS:
        names = [mesh.members[rank].hostname if rank in mesh.members else "" for rank in ranks]
        # Host names differ at their start, and share their domain.
        names = [labels.printable(name[:21]) + "…" * (len(name) > 21) for name in names]
        axes.set_xticks(ranks)
        axes.set_yticks(ranks, [f"{name}  {rank}".strip() for rank, name in enumerate(names)])
        borders = np.arange(mesh.ranks - 1) + 0.5
        axes.hlines(borders, -0.5, mesh.ranks - 0.5, color="white", linewidth=1)
        axes.vlines(borders, -0.5, mesh.ranks - 0.5, color="white", linewidth=1)
    else:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlim=(-0.5, mesh.ranks - 0.5), ylim=(mesh.ranks - 0.5, -0.5))
    axes.set(xlabel="Server rank", ylabel="Client rank")
    axes.grid(visible=False)
    # A spine would cover rank 0, which is all of an incast.
    axes.spines[:].set_visible(False)


def _marks(axes: Axes, mesh: Mesh, case: MeshCase) -> Legend:
    """Hosts are marked in the margin, at one size however many ranks there are."""
    legend = Legend()
    right, top = mesh.ranks * 1.018 - 0.5, -mesh.ranks * 0.02 - 0.5

    def mark(label: str, places: Sequence[tuple[float, float]], **look: Any) -> None:
        if places:
            xs, ys = zip(*places, strict=True)
            look = {"color": _ALERT, "markersize": 8, "linestyle": "none", **look}
            (legend[label],) = axes.plot(xs, ys, clip_on=False, **look)

    mark("slow client", [(right, h.rank) for h in case.slow_hosts if h.as_client], marker="<")
    mark("slow server", [(h.rank, top) for h in case.slow_hosts if h.as_server], marker="v")
    lost = [place for rank in mesh.lost for place in ((right, rank), (rank, top))]
    mark("lost rank", lost, marker="X", color="black")
    # In a small mesh the ring goes round the cell's figure.
    ring = 30 if mesh.ranks <= _MAX_WRITTEN_RANKS else 11
    links = [(link.server, link.client) for link in case.slow_links]
    hollow: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgewidth": 1.6}
    mark("slow link", links, markersize=ring, **hollow)
    if links:
        (legend["slow link"],) = axes.plot([], [], " ", color=_ALERT, markersize=8, **hollow)
    return legend
