"""A figure against each setting that was swept."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product

from .. import style
from ..axes import PARAMETERS, Parameter, defined, parameter_axis, value_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import MAX_PANELS, arrange, thin
from ..measures import BANDWIDTH, MESSAGE_RATE, Measure
from ..node import Node
from ..series import Series, Subject, curves_only, points

REPEATS_NOTE = "Median of the repeats, with their range from lowest to highest."


def swept(subject: Subject) -> list[Parameter]:
    """Those that take several values. Only `curves` knows whether all else stayed the same."""
    each = [] if subject.is_pool else [Node(r.params, f"{r.where}params.") for r in subject.finals]
    return [p for p in PARAMETERS if len({params.number(p.key) for params in each} - {None}) > 1]


def curves(subject: Subject, parameter: Parameter, measure: Measure) -> list[Series]:
    found = subject.measured(measure, [parameter.key])
    return curves_only(found, lambda one: len(points(one, parameter.key, measure)) > 1)


def overload_note(subject: Subject) -> str:
    overloaded = sum(not result.sustained for result in subject.finals)
    return f"Runs that did not sustain their load are left out: {overloaded}." if overloaded else ""


def repeats_note(series: list[Series], parameter: Parameter, measure: Measure) -> str:
    repeated = any(len(one.results) > len(points(one, parameter.key, measure)) for one in series)
    return REPEATS_NOTE if repeated else ""


def plots(measures: slice, subject: Subject) -> Iterator[Plot]:
    for parameter in swept(subject):
        for measure in subject.measures[measures]:
            # At one size, the message rate is the bandwidth in another unit.
            restated = measure is MESSAGE_RATE and BANDWIDTH in subject.measures
            if restated and parameter.key != "size_bytes":
                continue
            series, thinned = thin(curves(subject, parameter, measure), MAX_PANELS)
            notes = [repeats_note(series, parameter, measure), thinned, overload_note(subject)]
            title = f"{measure.title} by {parameter.title}"
            draw = partial(draw_sweep, parameter, {"": measure})
            yield Plot(subject, title, arrange(series), draw, notes)


def draw_sweep(parameter: Parameter, measures: Mapping[str, Measure], canvas: Canvas) -> Legend:
    """A line for each series, or for each of several named measures of one."""
    axes = canvas.axes
    legend = Legend()
    for (label, series), (index, name) in product(canvas.panel.lines, enumerate(measures)):
        line = points(series, parameter.key, measures[name])
        look = style.line(index) if name else canvas.look(label)
        xs = [point.x for point in line]
        every = 1 + len(xs) // 30
        (legend[name or label],) = axes.plot(xs, [p.median for p in line], markevery=every, **look)
        if any(point.low < point.high for point in line):
            lows, highs = [p.low for p in line], [p.high for p in line]
            # A band over one point has no width but that of its edge.
            edge = 4 if len(line) == 1 else 0
            axes.fill_between(xs, lows, highs, color=look["color"], alpha=0.18, linewidth=edge)
    measure = next(iter(measures.values()))
    page = [p for s in canvas.page for m in measures.values() for p in points(s, parameter.key, m)]
    parameter_axis(axes, parameter, sorted({point.x for point in page}))
    values = [value for point in page for value in (point.low, point.high)]
    own = [value for _, series in canvas.panel.lines for value in series.values(measure)]
    # On the shared scale, such a panel would be a flat line along its floor.
    dwarfed = not measure.logarithmic and max(own) < max(values) / 20
    value_axis(axes, own if dwarfed else values, measure.tick, measure.logarithmic)
    axes.set_ylabel(defined(measure.axis_label, canvas.panel) + "\n(own scale)" * dwarfed)
    return legend
