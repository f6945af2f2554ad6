"""A figure against two settings that were swept together."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.colors import LogNorm, Normalize

from .. import style
from ..axes import Parameter, defined, value_ticks, write_cell
from ..drawing import Canvas, Legend, Plot
from ..layout import arrange
from ..measures import Measure
from ..series import Series, Subject, group_by, points
from .sweep import overload_note, swept

# Beyond these, the figures do not fit in their cells.
_MAX_WRITTEN_COLUMNS = 12
_MAX_WRITTEN_ROWS = 14

Cells = dict[tuple[float, float], float]


def plots(subject: Subject) -> Iterator[Plot]:
    for measure in subject.measures[:1]:
        for x, y in combinations(swept(subject), 2):
            found = subject.measured(measure, [x.key, y.key])
            series = [one for one in found if _is_grid(_cells(one, x, y, measure))]
            notes = [
                "Each cell is the median of its repeats; a blank one has no figure.",
                overload_note(subject),
            ]
            title = f"{measure.title} by {x.title} and {y.title}"
            yield Plot(subject, title, arrange(series, []), partial(_draw, x, y, measure), notes)


def _cells(series: Series, x: Parameter, y: Parameter, measure: Measure) -> Cells:
    rows = group_by(series.results, lambda result: result.params[y.key])
    return {
        (point.x, row): point.median
        for row, results in rows.items()
        if isinstance(row, int | float)
        for point in points(Series({}, results), x.key, measure)
    }


def _is_grid(cells: Cells) -> bool:
    """Two sweeps that merely cross fill one row and one column."""
    columns, rows = len({x for x, _ in cells}), len({y for _, y in cells})
    return min(columns, rows) > 1 and len(cells) >= columns + rows


def _draw(x: Parameter, y: Parameter, measure: Measure, canvas: Canvas) -> Legend:
    axes = canvas.axes
    cells = _cells(canvas.panel.lines[0][1], x, y, measure)
    columns, rows = sorted({at for at, _ in cells}), sorted({at for _, at in cells})
    grid = np.array([[cells.get((column, row), np.nan) for column in columns] for row in rows])
    values = [value for one in canvas.page for value in _cells(one, x, y, measure).values()]
    low, high = min(values), max(values)
    logarithmic = measure.logarithmic and 0 < 10 * low < high
    norm = LogNorm(low, high) if logarithmic else Normalize(0, high or 1)
    image = axes.imshow(grid, cmap=style.HEAT, norm=norm, origin="lower")
    bar = axes.figure.colorbar(image, ax=axes, pad=0.02)
    value_ticks(bar.ax.yaxis, low, high, measure.tick)
    bar.set_label(defined(measure.axis_label, canvas.panel))

    roomy = len(canvas.page) == 1
    most_columns = _MAX_WRITTEN_COLUMNS * (2 if roomy else 1)
    if len(columns) <= most_columns and len(rows) <= _MAX_WRITTEN_ROWS:
        font = 9 if len(columns) <= (12 if roomy else 6) else 6.5
        for (column, row), value in cells.items():
            text = _short(measure, value)
            write_cell(axes, columns.index(column), rows.index(row), text, font, norm(value) > 0.55)
    across = range(0, len(columns), 1 + len(columns) // 25)
    up = range(0, len(rows), 1 + len(rows) // 15)
    axes.set_xticks(across, [x.tick(columns[n]) for n in across])
    if len(across) > (10 if roomy else 6):
        for tick in axes.get_xticklabels():
            tick.set(rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(up, [y.tick(rows[n]) for n in up])
    axes.set(xlabel=x.axis_label, ylabel=y.axis_label)
    axes.grid(visible=False)
    return {}


def _short(measure: Measure, value: float) -> str:
    """Few digits, with any unit below them."""
    digits = 3 if value >= 1 else 2
    return measure.tick(float(f"{value:.{digits}g}")).replace(" ", "\n")
