"""A rendezvous against plain sends of the same bytes, by size."""

from collections.abc import Iterator
from dataclasses import replace

from .. import labels, style
from ..axes import PARAMETERS, parameter_axis, value_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import arrange
from ..measures import P50
from ..model import Result
from ..series import Subject, points
from .sweep import REPEATS_NOTE

_SIZE = PARAMETERS[0]


def _plain_p50(result: Result) -> float | None:
    found = (one.latency for one in result.phases if one.name == "plain send instead")
    return next((latency.figures.get("p50") for latency in found if latency), None)


_PLAIN = replace(P50, of=_plain_p50)
_LINES = {"rendezvous": P50, "plain send instead": _PLAIN}


def plots(subject: Subject) -> Iterator[Plot]:
    found = subject.measured(_PLAIN, [_SIZE.key])
    series = [one for one in found if len(points(one, _SIZE.key, _PLAIN)) > 1]
    repeated = any(len(one.results) > len(points(one, _SIZE.key, _PLAIN)) for one in series)
    notes = ["The lower line is the quicker.", REPEATS_NOTE if repeated else ""]
    yield Plot(subject, "Rendezvous against plain send by size", arrange(series, []), _draw, notes)


def _draw(canvas: Canvas) -> Legend:
    axes, legend = canvas.axes, Legend()
    for index, (label, measure) in enumerate(_LINES.items()):
        line, look = points(canvas.panel.lines[0][1], _SIZE.key, measure), style.line(index)
        xs = [point.x for point in line]
        (legend[label],) = axes.plot(xs, [point.median for point in line], **look)
        lows, highs = [point.low for point in line], [point.high for point in line]
        axes.fill_between(xs, lows, highs, color=look["color"], alpha=0.18, linewidth=0)
    page = [p for one in canvas.page for m in _LINES.values() for p in points(one, _SIZE.key, m)]
    parameter_axis(axes, _SIZE, sorted({point.x for point in page}))
    value_axis(axes, [ns for point in page for ns in (point.low, point.high)], labels.duration)
    axes.set_ylabel("p50 time of one cycle")
    return legend
