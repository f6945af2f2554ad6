"""Latency by percentile, from the merged histograms of the repeats."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .. import histogram, labels
from ..axes import defined, percentile_axis, value_axis
from ..drawing import Canvas, Legend, Plot
from ..histogram import Histogram
from ..layout import arrange, thin
from ..series import Series, Subject


def plots(subject: Subject) -> Iterator[Plot]:
    usable = [result for result in subject.finals if histogram.is_in(result.latency)]
    series, thinned = thin(subject.split(usable, latency=True), others=3)
    notes = [
        "Each line ends at its slowest sample.",
        "Repeats are merged." if any(len(one.results) > 1 for one in series) else "",
        "Measured at the capacity found." if subject.scenario == "capacity" else "",
        thinned,
    ]
    yield Plot(subject, "Latency by percentile", arrange(series), _draw, notes)


def draw_curve(axes: Axes, samples: Histogram, look: dict[str, Any]) -> Line2D:
    xs, ys = histogram.percentile_steps(samples)
    return axes.plot(xs, ys, drawstyle="steps-post", markevery=_marked(xs), **look)[0]


def scale(canvas: Canvas, histograms: Sequence[Histogram]) -> None:
    percentile_axis(canvas.axes, max((sum(one.values()) for one in histograms), default=0))
    ends = [end(one) for one in histograms if one for end in (min, max)]
    value_axis(canvas.axes, ends, labels.duration)
    canvas.axes.set_ylabel(defined("Latency", canvas.panel))


def _draw(canvas: Canvas) -> Legend:
    legend = Legend()
    for label, series in canvas.panel.lines:
        if samples := _merged(series):
            overloaded = "" if all(one.sustained for one in series.results) else "not sustained"
            name = ", ".join(filter(None, [label, overloaded]))
            legend[name] = draw_curve(canvas.axes, samples, canvas.look(label))
    scale(canvas, [_merged(series) for series in canvas.page])
    return legend


def _merged(series: Series) -> Histogram:
    return histogram.merge(result.latency for result in series.results)


def _marked(xs: Sequence[float]) -> list[int]:
    """A marker at the median, at each further nine, and at the end."""
    places = [2, *(10**nines for nines in range(1, math.ceil(math.log10(xs[-1]))))]
    return sorted({min(bisect_left(xs, x), len(xs) - 1) for x in [*places, xs[-1]]})
