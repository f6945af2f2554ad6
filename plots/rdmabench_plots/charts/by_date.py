"""Each case's figure through many reports, with the steps and the drift that rdmabench found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timezone
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from .. import labels, style
from ..axes import value_ticks
from ..drawing import Canvas, Legend, Plot
from ..history import Case, Entry, History, Point
from ..layout import Panel
from ..series import Subject

MAX_CASES = 24
_MAX_NAMED_STEPS = 4
_ROW_SHARE = 0.095
_SECONDS_A_DAY = 86400

_WORSE: dict[str, Any] = {"color": style.line(1)["color"], "linestyle": "-", "linewidth": 2}
_BETTER: dict[str, Any] = {"color": style.line(2)["color"], "linestyle": "--", "linewidth": 1.5}
_BAD: dict[str, Any] = {"color": style.CAVEAT, "linestyle": ":", "linewidth": 2}


@dataclass(frozen=True)
class _CasePanel(Panel):
    case: Case


def plots(history: History) -> Iterator[Plot]:
    # One point is no course, unless a failure follows it.
    cases = [case for case in history.cases if len(case.points) > (0 if case.fails else 1)]
    panels: list[Panel] = [_CasePanel(_title(case), [], case) for case in cases[:MAX_CASES]]
    reports = [entry.report for entry in history.entries]
    notes = [
        f"{len(reports):,} reports. Changes below {history.threshold:.0%} are not marked.",
        "The scales do not start at zero.",
    ]
    if len(cases) > MAX_CASES:
        notes.append(f"The worst {MAX_CASES} of {len(cases):,} cases are drawn.")
    if any(len(case.steps) > _MAX_NAMED_STEPS for case in cases[:MAX_CASES]):
        notes.append(f"A case's {_MAX_NAMED_STEPS} largest steps are named.")
    if imported := sum(report.is_imported for report in reports):
        notes.append(f"Imported from perftest: {imported:,}, with halved round trips doubled.")
    subject, draw = Subject("history", "", []), partial(_draw, history.entries)
    plot = Plot(subject, "Figures by date", panels, draw, notes, panel_inches=3, reports=reports)
    yield from plot.sheets()


def _title(case: Case) -> str:
    drift = f", drifts by {case.drift.text}" if case.drift else ""
    return f"{case.label}: {case.verdict}{drift}"


def _day(entry: Entry) -> float:
    """matplotlib's dates are days since 1970."""
    return entry.time.timestamp() / _SECONDS_A_DAY


def _draw(entries: Sequence[Entry], canvas: Canvas) -> Legend:
    assert isinstance(canvas.panel, _CasePanel)
    axes, case = canvas.axes, canvas.panel.case
    _date_axis(axes, _day(entries[0]), _day(entries[-1]))
    # Where none is hardware, the heading says so for all.
    is_mixed = not all(entry.report.caveats for entry in entries)
    legend = _draw_points(axes, case.points, is_mixed) | _draw_levels(axes, case)
    marks, rows = _draw_marks(axes, case)
    _value_axis(axes, case, rows)
    return legend | marks


def _draw_points(axes: Axes, points: Sequence[Point], is_mixed: bool) -> Legend:
    legend, colour = Legend(), style.line(0)["color"]
    look: dict[str, Any] = {"color": colour, "markersize": 5 if len(points) < 100 else 2.5}
    for name, is_hollow in (("one report", False), ("hollow: not hardware", True)):
        if found := [p for p in points if (is_mixed and bool(p.entry.report.caveats)) == is_hollow]:
            xs, ys = [_day(p.entry) for p in found], [p.value for p in found]
            face = "white" if is_hollow else colour
            (legend[name],) = axes.plot(xs, ys, "o", markerfacecolor=face, zorder=3, **look)
    return legend


def _draw_levels(axes: Axes, case: Case) -> Legend:
    """The line breaks at each step, since no level lies between the two."""
    firsts = {step.first.report for step in case.steps}
    stretches: list[list[tuple[float, float]]] = [[]]
    for point in case.points:
        if point.entry.report in firsts:
            stretches.append([])
        if point.level is not None:
            stretches[-1].append((_day(point.entry), point.level))
    legend = Legend()
    for stretch in filter(None, stretches):
        xs, ys = zip(*stretch, strict=True)
        # A level that only one report has held is a dash.
        marker = "_" if len(stretch) == 1 else ""
        (legend["fitted level"],) = axes.plot(
            xs, ys, color="black", marker=marker, markersize=14, zorder=4
        )
    return legend


def _draw_marks(axes: Axes, case: Case) -> tuple[Legend, int]:
    """Each name has a row of its own above the data. Also returns how many rows there are."""
    legend, names = Legend(), []
    largest = sorted(case.steps, key=lambda step: -step.size)[:_MAX_NAMED_STEPS]
    for step in case.steps:
        kind, look = ("worse", _WORSE) if step.is_worse else ("better", _BETTER)
        legend[f"step for the {kind}"] = axes.axvline(_day(step.first), **look)
        if step in largest:
            names.append((step.first, f"{step.text} at"))
    bad, has_failed = case.first_bad, case.verdict == "failed"
    if bad and (has_failed or all(entry is not bad for entry, _ in names)):
        legend["first bad report"] = axes.axvline(_day(bad), **_BAD)
        names.append((bad, f"{case.verdict} since"))
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for row, (entry, words) in enumerate(names):
        is_late = _day(entry) > sum(axes.get_xlim()) / 2
        name = f"{words} {labels.ending(entry.file, 26)}"
        axes.annotate(
            # The arrow says which line is meant, where a name crosses another.
            f"{name} →" if is_late else f"← {name}",
            (_day(entry), 0.98 - row * _ROW_SHARE),
            (-5 if is_late else 5, 0),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            ha="right" if is_late else "left",
            va="top",
            size=9,
            bbox=box,
        ).set_in_layout(False)
    return legend, len(names)


def _date_axis(axes: Axes, first: float, last: float) -> None:
    margin = max((last - first) * 0.03, 3 / _SECONDS_A_DAY)
    axes.set_xlim(first - margin, last + margin)
    locator = AutoDateLocator(timezone.utc, minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    formatter = ConciseDateFormatter(locator, timezone.utc)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_formatter(formatter)
    axes.set_xlabel("Date (UTC)")


def _value_axis(axes: Axes, case: Case, rows: int) -> None:
    values = [value for p in case.points for value in (p.value, p.level) if value is not None]
    low, high = min(values), max(values)
    # At least a tenth of the figure, so that a steady case looks steady.
    margin = max((high - low) * 0.08, (high * 0.1 - (high - low)) / 2) or 1
    bottom, top = max(0, low - margin), high + margin
    axes.set_ylim(bottom, bottom + (top - bottom) / (1 - rows * _ROW_SHARE))
    axes.yaxis.set_major_locator(MaxNLocator(5))
    value_ticks(axes.yaxis, low, high, partial(labels.quantity, case.metric))
    is_latency = case.metric in labels.LATENCY_METRICS
    axes.set_ylabel(labels.metric(case.metric) + " latency" * is_latency)
