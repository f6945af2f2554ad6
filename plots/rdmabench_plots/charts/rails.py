"""Runs on several cards at once: a bar for each rail, and a panel for each case."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TypeVar

from .. import labels, style
from ..axes import defined, linear_x_axis
from ..drawing import Canvas, Legend, Plot
from ..layout import Panel, labelled
from ..measures import BANDWIDTH, P50, Measure
from ..node import Node
from ..report import Result
from ..series import Series, grouped, varying
from .sweep import REPEATS_NOTE

T = TypeVar("T")

MAX_CASES = 4
_MAX_RAILS = 32
_MEASURES = {"bw": BANDWIDTH, "lat": P50, "load": P50}


@dataclass(frozen=True)
class _Rail:
    """One pair of devices, over the repeats of a case."""

    name: str
    values: list[float]
    # In words, and empty where it never happened.
    lagged: str
    failed: str


def plots(results: Iterable[Result]) -> Iterator[Plot]:
    """Failed results count too: one broken rail fails a run, and the others' figures hold."""
    for subject in grouped(filter(_is_drawable, results)):
        measure = _MEASURES[subject.scenario]
        series = subject.split(subject.results, latency=measure.is_latency)
        cases = at_most(MAX_CASES, labelled(series), partial(_has_trouble, measure))
        titled = bool(varying(series))
        panels = [Panel(label * titled, [("", one)]) for label, one in cases]
        most = max(len(_rails(measure, one)) for _, one in cases)
        drawn = [result for _, one in cases for result in one.results]
        first = "those with trouble first"
        notes = [
            REPEATS_NOTE * (len(drawn) > len(cases)),
            f"{len(cases)} of {len(series):,} cases are drawn, {first}."
            * (len(cases) < len(series)),
            f"{_MAX_RAILS} of up to {most:,} rails are drawn, {first}." * (most > _MAX_RAILS),
            "Each panel has its own scale." * (len(cases) > 1),
            "Includes runs that did not sustain their load." * any(not r.sustained for r in drawn),
        ]
        inches = 1.5 + 0.27 * min(most, _MAX_RAILS)
        title = f"{measure.title} of the rails"
        yield Plot(subject, title, panels, partial(_draw, measure), notes, panel_inches=inches)


def _is_drawable(result: Result) -> bool:
    measure = _MEASURES.get(result.scenario)
    if measure is None or result.status not in ("ok", "failed") or result.child("ends"):
        return False
    return any(_figure(measure, rail) is not None for rail in result.children("rails"))


def _figure(measure: Measure, rail: Node) -> float | None:
    if measure.is_latency:
        return rail.child("latency").number(f"{measure.metric}_ns")
    return rail.number(measure.metric)


def repeats_by_rail(series: Series) -> dict[tuple[str, int], list[Node]]:
    """By each rail's name, and its number among those of that name."""
    repeats: dict[tuple[str, int], list[Node]] = {}
    for result in series.results:
        # Two ports of one card may have the same name, and are still two rails.
        seen: Counter[str] = Counter()
        for rail in result.children("rails"):
            ends = (rail.text(f"{end}_device") or "no partner" for end in ("client", "server"))
            name = " → ".join(labels.wrapped(end, 22, 1) for end in ends)
            seen[name] += 1
            repeats.setdefault((name, seen[name]), []).append(rail)
    return repeats


def _rails(measure: Measure, series: Series) -> list[_Rail]:
    repeats, runs = repeats_by_rail(series), len(series.results)
    return [_rail(measure, name, found, runs) for (name, _), found in repeats.items()]


def _rail(measure: Measure, name: str, repeats: list[Node], runs: int) -> _Rail:
    def how_often(word: str, times: int) -> str:
        return "" if not times else word if times == runs else f"{word} in {times} of {runs} runs"

    good = [one for one in repeats if one.text("status") == "ok"]
    values = [value for one in good or repeats if (value := _figure(measure, one)) is not None]
    lagged = how_often("lags", sum(bool(one.get("lags", bool)) for one in good))
    return _Rail(name, values, lagged, how_often("failed", len(repeats) - len(good)))


def _is_troubled(rail: _Rail) -> bool:
    return bool(rail.lagged or rail.failed)


def _has_trouble(measure: Measure, case: tuple[str, Series]) -> bool:
    return any(map(_is_troubled, _rails(measure, case[1])))


def at_most(limit: int, items: Sequence[T], is_urgent: Callable[[T], bool]) -> list[T]:
    """The urgent ones and then the others, each evenly spaced, in their original order."""
    urgent = list(map(is_urgent, items))
    kept: list[int] = []
    for wanted in (True, False):
        places = [place for place, found in enumerate(urgent) if found is wanted]
        room = min(limit - len(kept), len(places))
        # From the end, where a sweep has its largest messages.
        kept += [places[-1 - n * (len(places) - 1) // max(room - 1, 1)] for n in range(room)]
    return [items[place] for place in sorted(kept)]


def _summary(measure: Measure, series: Series, rails: list[_Rail]) -> str:
    totals = series.values(measure)
    total = measure.text(median(totals)) if totals else "not measured"
    lagged, failed = sum(bool(r.lagged) for r in rails), sum(bool(r.failed) for r in rails)
    parts = [
        f"All rails together: {total}" if measure.is_latency else f"Total: {total}",
        f"{lagged} of {len(rails)} lagging" * bool(lagged),
        f"{failed} of {len(rails)} failed" * bool(failed),
    ]
    return ", ".join(filter(None, parts))


def _draw(measure: Measure, canvas: Canvas) -> Legend:
    axes, series = canvas.axes, canvas.panel.lines[0][1]
    every = _rails(measure, series)
    rails = at_most(_MAX_RAILS, every, _is_troubled)
    for row, rail in enumerate(rails):
        values = rail.values or [0]
        colour = style.FAILED if rail.failed else style.line(1 if rail.lagged else 0)["color"]
        axes.barh(row, median(values), height=0.6, color=colour)
        if min(values) < max(values):
            axes.hlines(row, min(values), max(values), color="black", linewidth=1.5)
        figure = measure.text(median(values)) if rail.values else ""
        text = ", ".join(filter(None, [figure, rail.lagged, rail.failed])) or "no figure"
        ink, weight = (style.CAVEAT, "bold") if _is_troubled(rail) else ("black", "normal")
        place = (max(values), row)
        mark = axes.annotate(text, place, (5, 0), textcoords="offset points", va="center")
        mark.set(color=ink, weight=weight)
    highest = max((value for rail in rails for value in rail.values), default=0)
    axes.set(xlim=(0, highest * 1.35 or 1), ylim=(len(rails) - 0.4, -0.6))
    linear_x_axis(axes, defined(measure.axis_label, canvas.panel), measure.tick)
    axes.set_yticks(range(len(rails)), [rail.name for rail in rails])
    axes.set_ylabel("Client → server")
    axes.grid(visible=False, axis="y")
    title = [labels.wrapped(canvas.panel.title, 60, 1), _summary(measure, series, every)]
    axes.set_title("\n".join(filter(None, title)))
    return {}
