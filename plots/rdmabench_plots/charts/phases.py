"""Where a workload's time goes: a row for each phase, and a panel for each case."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .. import labels, style
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel, labelled, thin
from ..node import Node
from ..report import Result
from ..series import Series, Subject, group_by, varying

_MAX_ROWS = 20
# What the result's own latency spans, where no phase repeats it.
_CYCLES = {"getput": "whole cycle", "failover": "change of leader"}


@dataclass(frozen=True)
class _Row:
    name: str
    # The time of a one-off phase, or the p50 of a repeated one.
    ns: float
    p99_ns: float | None
    is_repeated: bool
    text: str


def plots(subject: Subject) -> Iterator[Plot]:
    found = subject.split(
        result for result in subject.finals if result.child("details").children("phases")
    )
    series, thinned = thin([one for one in found if _rows(one)], others=3)
    if not series:
        return
    titled = bool(varying(series))
    panels = [Panel(label * titled, [("", one)]) for label, one in labelled(series)]
    most = max(len(_rows(one)) for one in series)
    notes = [
        "Phases may overlap, and do not add up.",
        "Each figure is the median of the repeats." * any(len(s.results) > 1 for s in series),
        f"The first and last {_MAX_ROWS // 2} of up to {most:,} phases are drawn."
        * (most > _MAX_ROWS),
        "A time of zero is on the left edge." * any(not r.ns for s in series for r in _rows(s)),
        thinned.replace("curves", "cases"),
    ]
    inches = 1.05 + 0.22 * min(most, _MAX_ROWS)
    yield Plot(subject, "Phases", panels, _draw, notes, panel_inches=inches)


def _phases(result: Result) -> list[Node]:
    phases = result.child("details").children("phases")
    if result.latency and result.scenario in _CYCLES:
        whole = {"name": _CYCLES[result.scenario], "latency": result.latency.raw}
        phases.append(Node(whole, result.where))
    return phases


def _median(repeats: list[Node], key: str) -> float | None:
    found = [value for one in repeats if (value := one.number(key)) is not None]
    return median(found) if found else None


def _rows(series: Series) -> list[_Row]:
    named = group_by((p for r in series.results for p in _phases(r)), lambda p: p.text("name"))
    return [row for name, repeats in named.items() if (row := _row(name, repeats))]


def _row(name: str, repeats: list[Node]) -> _Row | None:
    latencies = [phase.child("latency") for phase in repeats]
    if (p50 := _median(latencies, "p50_ns")) is not None:
        # One sample has no percentiles to speak of.
        if all(latency.number("count") == 1 for latency in latencies):
            return _Row(name, p50, None, False, labels.duration(p50))
        p99 = _median(latencies, "p99_ns")
        tail = "" if p99 is None else f", p99 {labels.duration(p99)}"
        return _Row(name, p50, p99, True, f"p50 {labels.duration(p50)}{tail}")
    if (elapsed := _median(repeats, "elapsed_ns")) is None:
        return None
    facts = [labels.duration(elapsed)]
    if (pages := _median(repeats, "pages")) is not None:
        facts.append(f"{pages:,.0f} pages")
    if (gbits := _median(repeats, "gbits_per_sec")) is not None:
        facts.append(labels.bandwidth(gbits))
    return _Row(name, elapsed, None, False, ", ".join(facts))


def _draw(canvas: Canvas) -> Legend:
    axes, rows = canvas.axes, _rows(canvas.panel.lines[0][1])
    if len(rows) > _MAX_ROWS:
        # The end holds a migration's final round.
        rows = rows[: _MAX_ROWS // 2] + rows[-_MAX_ROWS // 2 :]
    times = [ns for one in canvas.page for row in _rows(one) for ns in (row.ns, row.p99_ns) if ns]
    low, high = min(times, default=1) / 4, max(times, default=1) * 4
    for place, row in enumerate(rows):
        look = style.line(0 if row.is_repeated else 1)
        look.update(linestyle="-", clip_on=False)
        # A log scale has no zero, so that sits on its edge.
        xs = [max(ns, low) for ns in (row.ns, row.p99_ns) if ns is not None]
        axes.plot(xs, [place] * len(xs), markevery=[0], markersize=6.5, **look)
    axes.set_xscale("log")
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.4, -0.6))
    axes.xaxis.set_major_locator(LogLocator(numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ns, _: labels.duration(ns)))
    key = {False: "■ once", True: "● p50, with a line to p99"}
    marks = [text for kind, text in key.items() if any(row.is_repeated is kind for row in rows)]
    axes.set_xlabel(f"Time, log scale  ({';  '.join(marks)})", size=9)
    axes.set_yticks(range(len(rows)), [labels.wrapped(row.name, 36, 1) for row in rows])
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(range(len(rows)), [row.text for row in rows])
    beside.tick_params(length=0, pad=6)
    return {}
