"""How far each repeat lies from the median of its case."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from .. import style
from ..axes import defined, linear_x_axis, row_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel, labelled
from ..measures import Measure
from ..series import Series, Subject
from .sweep import overload_note

_MAX_ROWS = 14


def plots(subject: Subject) -> Iterator[Plot]:
    for measure in subject.measures[:1]:
        # Labelled among all cases, so that a lone repeated one still says which it is.
        rows = [
            (label, series)
            for label, series in labelled(subject.measured(measure))
            if len(series.results) > 1 and median(series.values(measure))
        ]
        notes = ["Each marker is one repeat. The median is on the right.", overload_note(subject)]
        if len(rows) > _MAX_ROWS:
            notes.append(f"The {_MAX_ROWS} widest of {len(rows):,} cases are drawn.")
            rows = sorted(rows, key=lambda row: -_width(row[1], measure))[:_MAX_ROWS]
        if rows:
            title, draw = f"{measure.title} over repeats", partial(_draw, measure)
            yield Plot(subject, title, [Panel("", rows)], draw, notes, has_rows=True)


def _percents(series: Series, measure: Measure) -> list[float]:
    values = series.values(measure)
    middle = median(values)
    return [100 * (value / middle - 1) for value in values]


def _width(series: Series, measure: Measure) -> float:
    percents = _percents(series, measure)
    return max(percents) - min(percents)


def _draw(measure: Measure, canvas: Canvas) -> Legend:
    axes, colour, reach = canvas.axes, style.line(0)["color"], 1.0
    axes.axvline(0, color=style.MUTED, linewidth=1)
    for row, (_, series) in enumerate(canvas.panel.lines):
        percents = _percents(series, measure)
        axes.hlines(row, min(percents), max(percents), color=colour, alpha=0.2, linewidth=7)
        axes.plot(percents, [row] * len(percents), "o", color=colour, alpha=0.75)
        text, at = measure.text(median(series.values(measure))), axes.get_yaxis_transform()
        axes.annotate(text, (1, row), (6, 0), xycoords=at, textcoords="offset points", va="center")
        reach = max(reach, *map(abs, percents))
    axes.set_xlim(-min(reach, 100) * 1.1, reach * 1.1)
    label = defined(f"{measure.title}: difference from the median, in %", canvas.panel)
    linear_x_axis(axes, label, lambda percent: f"{percent:+.4g}" if percent else "0")
    row_axis(axes, canvas.panel)
    return {}
