"""Cases side by side, where no sweep makes a curve of them."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from .. import style
from ..axes import defined, linear_x_axis, row_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel, labelled
from ..measures import Measure
from ..series import Subject
from . import load
from .sweep import REPEATS_NOTE, curves, overload_note, swept

_MAX_ROWS = 24


def plots(subject: Subject) -> Iterator[Plot]:
    for measure in subject.measures[:1]:
        drawn = [one for along in swept(subject) for one in curves(subject, along, measure)]
        if subject.scenario != "capacity":
            drawn += load.curves(subject)
        elsewhere = {result for one in drawn for result in one.results}
        series = [one for one in subject.measured(measure) if one.results[0] not in elsewhere]
        # One bar compares nothing, and the table has its figure.
        if len(series) < 2:
            continue
        rows = labelled(series)
        repeated = any(len(one.results) > 1 for one in series)
        notes = [REPEATS_NOTE if repeated else "", overload_note(subject)]
        if len(rows) > _MAX_ROWS:
            notes.append(f"The first {_MAX_ROWS} of {len(rows):,} cases are drawn.")
        panels = [Panel("", rows[:_MAX_ROWS])]
        title = f"{measure.title} by case"
        yield Plot(subject, title, panels, partial(_draw, measure), notes, has_rows=True)


def _draw(measure: Measure, canvas: Canvas) -> Legend:
    axes = canvas.axes
    reports = list(dict.fromkeys(series.settings["report"] for series in canvas.page))
    for row, (_, series) in enumerate(canvas.panel.lines):
        values = series.values(measure)
        colour = style.line(reports.index(series.settings["report"]))["color"]
        axes.barh(row, median(values), height=0.6, color=colour)
        if min(values) < max(values):
            axes.hlines(row, min(values), max(values), color="black", linewidth=1.5)
        text = measure.text(median(values))
        axes.annotate(text, (max(values), row), (5, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, max(max(series.values(measure)) for series in canvas.page) * 1.25 or 1)
    linear_x_axis(axes, defined(measure.axis_label, canvas.panel), measure.tick)
    row_axis(axes, canvas.panel)
    return {}
