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
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from .. import labels, style
from ..axes import value_ticks, write_cell
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel
from ..measures import BANDWIDTH, MESSAGE_RATE, Measure, latency
from ..node import Node
from ..report import Report
from ..series import Series, Subject, varying

Matrix = NDArray[np.float64]

# Smaller cells would be under three pixels wide, and a slow one could vanish.
_MAX_CELLS = 256
# These patterns fill one line of the matrix, which needs more width to show its colour.
_MAX_CELLS_BY_PATTERN = {"ring": 64, "bisection": 64, "incast": 64}
_MAX_WRITTEN_RANKS = 12
_MAX_NAMED_RANKS = 32
_BLANK = "#ececec"
_ALERT = "#d7191c"


def plots(report: Report, several: bool) -> Iterator[Plot]:
    mesh = report.child("mesh")
    cases = mesh.children("cases")
    subjects = {case.text("name"): Subject("mesh", case.text("name"), []) for case in cases}
    for case, settings in zip(cases, _settings(report, cases), strict=True):
        matrix = _matrix(case, mesh.required_number("ranks"))
        if np.isnan(matrix).all():
            continue
        block = math.ceil(len(matrix) / _MAX_CELLS_BY_PATTERN.get(mesh.text("pattern"), _MAX_CELLS))
        fairness = case.number("fairness")
        failed = case.number("failed_flows")
        notes = [
            f"Each cell is the worst of {block} by {block} pairs."
            if block > 1
            else "Each cell is the mean of a pair's repeats.",
            "Darker is worse.",
            f"Fairness {fairness:.3f}." if fairness is not None else "",
            f"Failed flows: {failed:,.0f}." if failed else "",
        ]
        yield Plot(
            subjects[case.text("name")],
            f"{_measure(case).title} by pair, {settings}" + f", {report.label}" * several,
            [Panel("", [])],
            partial(_draw, report, case, matrix, block),
            notes,
            panel_inches=6 if len(matrix) <= 8 else 8,
            reports=[report],
        )


def _settings(report: Report, cases: list[Node]) -> Iterator[str]:
    """Each case's size. Cases of one name and size also get what differs, or else their number."""
    # A failed flow does not say which of its settings were left to the tool.
    asked = {one.case: Series(one.asked, []) for one in report.results if one.status == "ok"}
    keys = [key for key in varying(list(asked.values())) if key not in ("op", "size_bytes")]
    titles = [(case.text("name"), case.required_number("size_bytes")) for case in cases]
    for case, title in zip(cases, titles, strict=True):
        size = labels.size(title[1])
        number = int(case.required_number("case"))
        more = asked[number].describe(keys) if number in asked else ""
        yield f"{size}, {more or f'case {number}'}" if titles.count(title) > 1 else size


def _matrix(case: Node, ranks: float) -> Matrix:
    """Checked as a whole, since it may have a million cells. NaN where there is no figure."""
    wrong = f"should be {ranks:.0f} rows of {ranks:.0f} numbers, 0 or more, or nulls"
    try:
        matrix = np.array(case.get("matrix", list), dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise case.damaged("matrix", wrong) from error
    if matrix.shape != (ranks, ranks) or ((matrix < 0) | (matrix > 2.0**64)).any():
        raise case.damaged("matrix", wrong)
    return matrix


def _measure(case: Node) -> Measure:
    case.require("metric")
    metric = case.text("metric")
    if metric in labels.LATENCY_METRICS:
        return latency(metric)
    known = {measure.metric: measure for measure in (BANDWIDTH, MESSAGE_RATE)}
    name = labels.metric(metric)
    return known.get(metric) or Measure(metric, name, name, partial(labels.quantity, metric))


def _worst(matrix: Matrix, block: int, is_latency: bool) -> Matrix:
    cells = math.ceil(len(matrix) / block)
    padded = np.pad(matrix, (0, cells * block - len(matrix)), constant_values=np.nan)
    pick = np.fmax if is_latency else np.fmin
    worst: Matrix = pick.reduce(padded.reshape(cells, block, cells, block), axis=(1, 3))
    return worst


def _draw(report: Report, case: Node, matrix: Matrix, block: int, canvas: Canvas) -> Legend:
    axes = canvas.axes
    measure = _measure(case)
    ranks = len(matrix)
    low, high = float(np.nanmin(matrix)), float(np.nanmax(matrix))
    if measure.is_latency and 0 < 10 * low < high:
        norm: Normalize = LogNorm(low, high)
    elif measure.is_latency:
        # Never so narrow a range that noise looks like a fault.
        norm = Normalize(low * 0.95, max(high, 2 * low) or 1)
    else:
        norm = Normalize(0, high * 1.02 or 1)
    colours = matplotlib.colormaps[style.HEAT + "_r" * measure.is_latency].with_extremes(bad=_BLANK)
    grid = _worst(matrix, block, measure.is_latency)
    edge = len(grid) * block - 0.5
    image = axes.imshow(grid, colours, norm, extent=(-0.5, edge, edge, -0.5))
    bar = axes.figure.colorbar(image, ax=axes, pad=0.03, aspect=30)
    value_ticks(bar.ax.yaxis, low, high, measure.tick)
    bar.set_label(_bar_label(report, case, measure))

    if ranks <= _MAX_WRITTEN_RANKS:
        for row, column in np.argwhere(~np.isnan(grid)).tolist():
            value = float(grid[row, column])
            is_light = (norm(value) > 0.5) != measure.is_latency
            write_cell(axes, column, row, measure.tick(float(f"{value:.3g}")), 8.5, is_light)
    _rank_axes(axes, report, ranks)
    legend = _marks(axes, report.child("mesh"), case, ranks)
    legend["no figure"] = Patch(facecolor=_BLANK, edgecolor="#999999")
    if (typical := case.number("typical")) is not None:
        line = bar.ax.axhline(typical, color=_ALERT, linewidth=2, clip_on=False)
        legend[f"typical, {measure.text(typical)}"] = line
    # The usual place for a legend holds the colour bar.
    handles, texts = list(legend.values()), list(legend)
    axes.figure.legend(handles, texts, loc="outside lower center", ncols=6, handlelength=1.4)
    return {}


def _bar_label(report: Report, case: Node, measure: Measure) -> str:
    timed = {result.case: result.latency for result in report.results if result.latency}
    own = timed.get(int(case.required_number("case")))
    definition = labels.setting("definition", own.text("definition") if own else None)
    if measure.is_latency and definition:
        return f"{measure.axis_label} ({labels.wrapped(definition, 32, 1)})"
    return labels.wrapped(measure.axis_label, 60, 1)


def _rank_axes(axes: Axes, report: Report, ranks: int) -> None:
    if ranks <= _MAX_NAMED_RANKS:
        hosts = [*report.child("mesh").children("lost_ranks"), *report.children("hosts")]
        known = {host.number("rank"): host.text("hostname") for host in hosts}
        names = [known.get(rank, "") for rank in range(ranks)]
        # Host names differ at their start, and share their domain.
        names = [labels.printable(name[:21]) + "…" * (len(name) > 21) for name in names]
        axes.set_xticks(range(ranks))
        axes.set_yticks(range(ranks), [f"{name}  {n}".strip() for n, name in enumerate(names)])
        borders = np.arange(ranks - 1) + 0.5
        axes.hlines(borders, -0.5, ranks - 0.5, color="white", linewidth=1)
        axes.vlines(borders, -0.5, ranks - 0.5, color="white", linewidth=1)
    else:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlim=(-0.5, ranks - 0.5), ylim=(ranks - 0.5, -0.5))
    axes.set(xlabel="Server rank", ylabel="Client rank")
    axes.grid(visible=False)
    # A spine would cover rank 0, which is all of an incast.
    axes.spines[:].set_visible(False)


def _marks(axes: Axes, mesh: Node, case: Node, ranks: int) -> Legend:
    """Hosts are marked in the margin, at one size however many ranks there are."""
    legend = Legend()
    right, top = ranks * 1.018 - 0.5, -ranks * 0.02 - 0.5

    def mark(label: str, places: Sequence[tuple[float, float]], **look: Any) -> None:
        if places:
            xs, ys = zip(*places, strict=True)
            look = {"color": _ALERT, "markersize": 8, "linestyle": "none", **look}
            (legend[label],) = axes.plot(xs, ys, clip_on=False, **look)

    def rank(entry: Node, key: str = "rank") -> float:
        if entry.required_number(key) >= ranks:
            raise entry.damaged(key, f"should be a rank below {ranks}")
        return entry.required_number(key)

    slow = case.children("slow_hosts")
    mark("slow client", [(right, rank(h)) for h in slow if h.get("as_client", bool)], marker="<")
    mark("slow server", [(rank(h), top) for h in slow if h.get("as_server", bool)], marker="v")
    lost = [xy for n in map(rank, mesh.children("lost_ranks")) for xy in ((right, n), (n, top))]
    mark("lost rank", lost, marker="X", color="black")
    # In a small mesh the ring goes round the cell's figure.
    ring = 30 if ranks <= _MAX_WRITTEN_RANKS else 11
    links = [(rank(link, "server"), rank(link, "client")) for link in case.children("slow_links")]
    hollow: dict[str, Any] = {"marker": "o", "markerfacecolor": "none", "markeredgewidth": 1.6}
    mark("slow link", links, markersize=ring, **hollow)
    if links:
        (legend["slow link"],) = axes.plot([], [], " ", color=_ALERT, markersize=8, **hollow)
    return legend
