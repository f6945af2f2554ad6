"""Latency against offered load, with the objective and the capacity found."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from .. import labels, style
from ..axes import defined, linear_x_axis, value_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import MAX_PANELS, Panel, arrange, thin
from ..measures import CAPACITY, latency
from ..report import Result
from ..series import Series, Subject, curves_only, group_by

_AXIS_LABEL = "Offered load (messages per second)"
_DOTTED = (0, (1, 1.5))
_OVERLOADED: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white", "markersize": 8}


def plots(subject: Subject) -> Iterator[Plot]:
    series, thinned = thin(curves(subject), MAX_PANELS)
    bounded = {metric for metric, _ in _objectives(series)}
    notes = ["Each marker is one run; lines join the medians of the sustained runs.", thinned]
    # The marks of several searches would bury each other, so only reports share their panel.
    panels = arrange(series, ["report", "definition"] if subject.scenario == "capacity" else None)
    if all(len(panel.lines) == 1 for panel in panels):
        wanted = bounded | {"p50", "p99", "p999"}
        present = {m for m in wanted if any(one.values(latency(m)) for one in series)}
        metrics = [metric for metric in labels.LATENCY_METRICS if metric in present] or ["mean"]
        # The legend is taken by the percentiles, so the title names the case.
        panels = [_titled(panel) for panel in panels]
        yield Plot(subject, "Latency by offered load", panels, partial(_draw, metrics), notes)
        return
    for metric in sorted(bounded) or ["p99"]:
        title = f"{labels.metric(metric)} latency by offered load"
        yield Plot(subject, title, panels, partial(_draw, [metric]), notes)


def curves(subject: Subject) -> list[Series]:
    usable = (one for one in subject.results if _offered(one) and one.latency)
    series = subject.split(usable, ["rate_per_sec", "share_of_peak"], latency=True)
    return curves_only(series, lambda one: len(set(map(_offered, one.results))) > 1)


def _titled(panel: Panel) -> Panel:
    ((label, series),) = panel.lines
    return Panel(", ".join(filter(None, [panel.title, label])), [("", series)])


def _offered(result: Result) -> float:
    return result.child("load").number("offered_per_sec") or 0


def _objectives(series: Sequence[Series]) -> dict[tuple[str, float], str]:
    """The words of each objective on latency, by its metric and bound."""
    return {
        (limit.text("metric"), limit.required_number("bound")): labels.limits([limit])
        for one in series
        for result in one.results
        for limit in result.child("params").children("slo")
        if limit.text("metric") in labels.LATENCY_METRICS
    }


def _draw(metrics: Sequence[str], canvas: Canvas) -> Legend:
    axes, lines, legend = canvas.axes, canvas.panel.lines, Legend()
    by_metric = len(metrics) > 1
    for label, series in lines:
        for index, metric in enumerate(metrics):
            name = labels.metric(metric) if by_metric else label
            look = style.line(index) if by_metric else canvas.look(label)
            legend[name] = _draw_runs(axes, series.results, metric, look)
    if not all(result.sustained for _, series in lines for result in series.results):
        legend["hollow: not sustained"] = Line2D([], [], color="black", marker="o", **_OVERLOADED)

    for (metric, bound), text in _objectives([series for _, series in lines]).items():
        if metric in metrics:
            # Its words go in the legend, where they cover no data.
            legend[f"objective: {text}"] = axes.axhline(bound, color="black", linewidth=1.1)
    for row, (label, series) in enumerate(lines):
        if answers := [result for result in series.results if result.capacity]:
            colour = style.MUTED if by_metric else canvas.look(label)["color"]
            legend |= _draw_capacity(axes, Series({}, answers), colour, row)

    values = [ns for one in canvas.page for m in metrics for ns in one.values(latency(m))]
    bounds = [bound for metric, bound in _objectives(canvas.page) if metric in metrics]
    # Room above the objective.
    value_axis(axes, [*values, *bounds, *(bound * 1.3 for bound in bounds)], labels.duration)
    name = "Latency" if by_metric else f"{labels.metric(metrics[0])} latency"
    axes.set_ylabel(defined(name, canvas.panel))
    results = [result for _, series in lines for result in series.results]
    _load_axis(axes, [_offered(result) for result in results])
    _bandwidth_axis(axes, results)
    return legend


def _draw_runs(axes: Axes, results: Sequence[Result], metric: str, look: dict[str, Any]) -> Line2D:
    runs = [
        (_offered(result), ns, result.sustained)
        for result in results
        if (ns := latency(metric).of(result)) is not None
    ]
    kept = [(x, y) for x, y, sustained in runs if sustained]
    lost = [(x, y) for x, y, sustained in runs if not sustained]
    rates = group_by(sorted(kept), lambda run: run[0])
    medians = [median(y for _, y in found) for found in rates.values()]
    axes.plot(list(rates), medians, color=look["color"], linestyle=look["linestyle"])
    for found, change in ((kept, {"linestyle": "none"}), (lost, _OVERLOADED)):
        axes.plot([x for x, _ in found], [y for _, y in found], **look | change)
    return Line2D([], [], **look)


def _draw_capacity(axes: Axes, answers: Series, colour: str, row: int) -> Legend:
    """Its figure goes above the panel, where no data can be."""
    rates, legend = answers.values(CAPACITY), Legend()
    text = "no rate met the objective"
    if rates:
        axes.axvline(median(rates), color=colour, linestyle=_DOTTED)
        legend["dotted: capacity found"] = Line2D([], [], color=style.MUTED, linestyle=_DOTTED)
        axes.axvspan(min(rates), max(rates), color=colour, alpha=0.12, linewidth=0)
        text = f"capacity {labels.rate(median(rates))}"
        if gbits := _gbits_of_one(answers.results):
            text += f", or {labels.bandwidth(median(rates) * gbits)}"
        if len(answers.results) > 1:
            text += f" (median; {len(rates)} of {len(answers.results)} searches found one)"
    # One line for each report, with the title above them.
    rise = 4 + 12 * row
    corner: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
    axes.annotate(text, (1, 1), (0, rise), ha="right", size=9, color=colour, **corner)
    axes.set_title(axes.get_title("left"), y=1, pad=rise + 16)
    return legend


def _load_axis(axes: Axes, rates: Sequence[float]) -> None:
    low, high = min(rates), max(rates)
    if high > 30 * low:
        axes.set_xscale("log")
        axes.set_xlim(low / 1.3, high * 1.3)
        axes.xaxis.set_major_formatter(lambda value, _: labels.count(value))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(_AXIS_LABEL)
    else:
        margin = (high - low) * 0.05 or high * 0.05
        axes.set_xlim(max(0, low - margin), high + margin)
        linear_x_axis(axes, _AXIS_LABEL, labels.count)


def _gbits_of_one(results: Sequence[Result]) -> float | None:
    """What one message a second carries, if the results agree on that."""
    each = [
        gbits / rate
        for result in results
        if (gbits := result.number("gbits_per_sec")) and (rate := result.number("messages_per_sec"))
    ]
    # A mix's mean size differs a little from run to run.
    return median(each) if each and max(each) < 1.25 * min(each) else None


def _bandwidth_axis(axes: Axes, results: Sequence[Result]) -> None:
    if gbits := _gbits_of_one(results):
        both_ways = (partial(np.multiply, gbits), partial(np.multiply, 1 / gbits))
        below = axes.secondary_xaxis(-0.25, functions=both_ways)
        below.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        below.xaxis.set_minor_formatter(NullFormatter())
        below.set_xlabel("The same in Gbit/s")
