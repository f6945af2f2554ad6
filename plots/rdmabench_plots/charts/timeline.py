"""Throughput through the run, where stalls and drifts show."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

from .. import labels, style
from ..axes import linear_x_axis, value_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel, arrange
from ..measures import BANDWIDTH, MESSAGE_RATE, Measure
from ..node import Node
from ..report import Result
from ..series import Subject

# A shorter run shows only how its few messages fell into intervals.
_FEWEST_INTERVALS = 10
_MAX_CASES = 4
_MAX_REPEATS = 3
# The edge keeps a stall in sight that is narrower than a pixel.
_SHADE: dict[str, Any] = {"color": style.MUTED, "alpha": 0.25, "linewidth": 0.8}


def plots(subject: Subject) -> Iterator[Plot]:
    usable = [result for result in subject.finals if len(_intervals(result)) >= _FEWEST_INTERVALS]
    panels, notes = arrange(subject.split(usable), ["report"]), []
    if len(panels) > _MAX_CASES:
        notes.append(f"The {_MAX_CASES} least steady of {len(panels):,} cases are drawn.")
        panels = sorted(panels, key=_worst, reverse=True)[:_MAX_CASES]
    repeats = max((len(one.results) for panel in panels for _, one in panel.lines), default=0)
    if repeats > 1:
        notes.append(
            f"Of a case's repeats, the least steady is bold, beside up to {_MAX_REPEATS - 1} more."
        )
    if len(panels) > 1:
        notes.append("Each panel has its own scale.")
    has_payload = subject.scenario != "lat" and all(map(BANDWIDTH.of, usable))
    measure = BANDWIDTH if has_payload else MESSAGE_RATE
    yield Plot(subject, "Throughput through time", panels, partial(_draw, measure), notes)


def _intervals(result: Result) -> list[Node]:
    return [one for one in result.children("intervals") if one.number("elapsed_ns")]


def _value(interval: Node, measure: Measure) -> float:
    if measure is BANDWIDTH:
        return interval.required_number("gbits_per_sec")
    return interval.required_number("messages") * 1e9 / interval.required_number("elapsed_ns")


def _unsteadiness(result: Result) -> float:
    """Mean deviation as a share of the mean. The last interval is cut short, and so noisy."""
    rates = [_value(interval, MESSAGE_RATE) for interval in _intervals(result)[:-1]]
    mean = fmean(rates)
    return fmean(abs(rate - mean) for rate in rates) / mean if mean else 0


def _worst(panel: Panel) -> float:
    return max(_unsteadiness(result) for _, series in panel.lines for result in series.results)


def _span(node: Node, length_key: str) -> tuple[float, float]:
    start = node.required_number("start_ns")
    return start, start + node.required_number(length_key)


def _draw(measure: Measure, canvas: Canvas) -> Legend:
    axes, legend, values, end = canvas.axes, Legend(), [], 0.0
    for label, series in canvas.panel.lines:
        results = sorted(series.results, key=_unsteadiness, reverse=True)[:_MAX_REPEATS]
        for index, result in enumerate(results):
            found = _intervals(result)
            xs = [x for interval in found for x in _span(interval, "elapsed_ns")]
            ys = [_value(interval, measure) for interval in found for _ in range(2)]
            look = canvas.look(label)
            look.update(marker="", linewidth=0.8 if index else 1.7, alpha=0.45 if index else 1)
            (line,) = axes.plot(xs, ys, **look)
            legend.setdefault(label, line)
            values += ys
            for stall in [] if index else result.children("stalls"):
                legend["shaded: stall"] = axes.axvspan(*_span(stall, "length_ns"), **_SHADE)
            end = max(end, *xs)
    value_axis(axes, values, measure.tick, logarithmic=False)
    axes.set_ylabel(measure.axis_label)
    axes.set_xlim(0, end)
    linear_x_axis(axes, "Time since measuring began", lambda ns: labels.duration(ns) if ns else "0")
    return legend
