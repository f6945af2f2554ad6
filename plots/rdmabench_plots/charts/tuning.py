"""The settings that `tune` tried, from the fastest down, with its answers marked."""

from collections.abc import Iterator, Mapping
from functools import partial
from statistics import median

from .. import labels, settings, style
from ..axes import PARAMETERS, linear_x_axis, row_axis
from ..drawing import Canvas, Legend, Plot
from ..labels import Value
from ..layout import Panel
from ..measures import MESSAGE_RATE, latency
from ..node import Node
from ..report import Report
from ..series import Series, Subject, group_by

_MAX_ROWS = 24
# By a row's label: the rate of its bar, and which answers it is.
_Bars = dict[str, tuple[float, list[str]]]


def plots(report: Report, among_several: bool) -> Iterator[Plot]:
    tuning = report.child("tuning")
    runs = [one for one in report.results if one.status == "ok" and MESSAGE_RATE.of(one)]
    if not runs:
        return
    keys = [p.key for p in PARAMETERS if len({run.params.get(p.key) for run in runs}) > 1]

    def describe(params: Mapping[str, Value]) -> str:
        return (
            ", ".join(filter(None, (labels.setting(key, params.get(key)) for key in keys)))
            or "as given"
        )

    groups = group_by(runs, lambda run: describe(run.params))
    tried = {label: Series({}, results) for label, results in groups.items()}
    bars: _Bars = {label: (median(one.values(MESSAGE_RATE)), []) for label, one in tried.items()}
    for role in ("best", "cheapest"):
        answer = tuning.child(role)
        if answer and (label := describe(settings.flat(answer.child("params")))) in bars:
            bars[label] = answer.required_number("messages_per_sec"), [*bars[label][1], role]

    order = sorted(bars, key=lambda label: -bars[label][0])
    spread = {round(n * (len(order) - 1) / (_MAX_ROWS - 1)) for n in range(_MAX_ROWS)}
    rows = [(name, tried[name]) for n, name in enumerate(order) if n in spread or bars[name][1]]
    slo = tuning.children("slo")
    notes = [
        "An answer's bar is the median of the runs that confirmed it. Most others are one try."
        if tuning.child("best")
        else "No settings met the objective.",
        f"The objective is {labels.limits(slo)}." if slo else "",
        f"{len(rows)} of {len(order)} are drawn, evenly spread." if len(rows) < len(order) else "",
    ]
    panel = Panel(report.marked_label if among_several else "", rows)
    subject, draw = Subject("tune", "", runs), partial(_draw, bars, slo)
    title = "Message rate by settings tried"
    yield Plot(subject, title, [panel], draw, notes, has_rows=True, reports=[report])


def _draw(bars: _Bars, slo: list[Node], canvas: Canvas) -> Legend:
    axes = canvas.axes
    bounded = [metric for one in slo if (metric := one.text("metric")) in labels.LATENCY_METRICS]
    for row, (label, series) in enumerate(canvas.panel.lines):
        rate, roles = bars[label]
        axes.barh(row, rate, height=0.6, color=style.line(1 if roles else 0)["color"])
        words = [labels.rate(rate)]
        for metric in bounded[:1]:
            if values := series.values(latency(metric)):
                words.append(f"{labels.metric(metric)} {labels.duration(median(values))}")
        text = ", ".join(filter(None, [*words, " and ".join(roles)]))
        weight = "bold" if roles else "normal"
        axes.annotate(
            text, (rate, row), (5, 0), textcoords="offset points", va="center", weight=weight
        )
    axes.set_xlim(0, max(rate for rate, _ in bars.values()) * (2 if bounded else 1.6))
    linear_x_axis(axes, MESSAGE_RATE.axis_label, MESSAGE_RATE.tick)
    row_axis(axes, canvas.panel)
    return {}
