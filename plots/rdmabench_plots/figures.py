"""Whole pictures: a plot's panels, with heading, legend and caveats."""

import math
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import labels, style
from .drawing import Canvas, Legend, Plot
from .layout import MAX_LINES
from .series import Series
from .settings import notable, shared

_MARGIN_INCHES = 0.15
# Text, size, weight and colour.
_Line = tuple[str, float, str, str]


def draw(plot: Plot) -> Figure:
    """Use it inside `style.applied()`."""
    panels = plot.panels
    page = [series for panel in panels for _, series in panel.lines]
    names = list(dict.fromkeys(label for panel in panels for label, _ in panel.lines))
    # Panels that repeat the same lines share a legend; others need the width for their own.
    one_legend = len(names) <= MAX_LINES
    columns = 2 if one_legend and len(panels) > 1 and not plot.panel_inches else 1
    rows = math.ceil(len(panels) / columns)
    height = 4.4 if len(panels) == 1 else 3.4 * rows
    if plot.has_rows:
        height = rows * (1 + 0.36 * max(len(panel.lines) for panel in panels))
    if plot.panel_inches:
        height = rows * plot.panel_inches
    figure = _headed(9.5 if columns == 1 else 12.5, height, _heading(plot, page))

    legends = []
    for place, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place)
        styled = names if one_legend else [label for label, _ in panel.lines]
        styles = {label: index for index, label in enumerate(styled)}
        axes.set_title(labels.wrapped(panel.title, 44 if columns == 2 else 60), y=1)
        legends.append((axes, plot.draw(Canvas(axes, panel, page, styles))))
    if one_legend:
        merged = {label: handle for _, legend in legends for label, handle in legend.items()}
        legends = [(legends[columns - 1][0], merged)]
    for axes, legend in legends:
        _legend(axes, legend)
    return figure


def settle(figure: Figure) -> None:
    """Fixes the layout. With a layout engine, a figure is drawn twice whenever it is saved."""
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    figure.set_layout_engine(None)


def _heading(plot: Plot, page: Sequence[Series]) -> list[_Line]:
    results = [result for series in page for result in series.results]
    reports = dict.fromkeys([*plot.reports, *(result.report for result in results)])
    imported = ""
    if any(result.is_imported for result in results):
        whole = all(result.is_imported for result in results)
        imported = "Imported from perftest." if whole else "Partly imported from perftest."
    caveats = ", ".join(dict.fromkeys(caveat for report in reports for caveat in report.caveats))
    subset = "" if all(report.caveats for report in reports) else " where marked"
    hosts = "; ".join(dict.fromkeys(filter(None, (report.measured_on for report in reports))))
    settings = notable(shared([result.asked for result in results]))
    cut = sum(not report.complete for report in reports)
    unfinished = "The run did not finish." if cut else ""
    if cut and len(reports) > 1:
        unfinished = f"{cut:,} of the {len(reports):,} runs did not finish."
    return [
        (plot.heading, 14, "bold", "black"),
        (caveats and f"Not hardware figures{subset}: {caveats}", 10, "bold", style.CAVEAT),
        ("  ·  ".join(filter(None, [hosts, settings])), 9, "normal", style.MUTED),
        (" ".join(filter(None, [imported, *plot.notes, unfinished])), 9, "normal", style.MUTED),
    ]


def _headed(width: float, body_height: float, lines: Iterable[_Line]) -> Figure:
    """A figure that is as much taller than its body as the heading needs."""
    placed, depth = [], _MARGIN_INCHES
    for text, size, weight, colour in lines:
        if text:
            # Roughly a character's width, as a share of the font size.
            advance = 0.68 if weight == "bold" else 0.56
            block = labels.wrapped(text, int(width * 72 / (size * advance)))
            placed.append((depth, block, size, weight, colour))
            depth += (block.count("\n") + 1.25) * size * 1.25 / 72
    height = body_height + depth
    figure = Figure(figsize=(width, height))
    for top, block, size, weight, colour in placed:
        place = _MARGIN_INCHES / width, 1 - top / height
        figure.text(*place, block, size=size, weight=weight, color=colour, va="top")
    rect = (0, 0, 1, body_height / height)
    figure.set_layout_engine("constrained", rect=rect, w_pad=0.12, h_pad=0.1)
    return figure


def _legend(beside: Axes, legend: Legend) -> None:
    """Outside the panel, where it hides no data. A lone line has no label, and needs none."""
    named = {label: handle for label, handle in legend.items() if label}
    if named:
        lines = 3 if len(named) <= 5 else 2
        texts = [labels.wrapped(label, 34, lines) for label in named]
        beside.legend(list(named.values()), texts, loc="upper left", bbox_to_anchor=(1, 1))
