"""Latency by percentile on several cards at once: a line for each rail."""

from collections.abc import Iterable, Iterator

from .. import histogram
from ..drawing import Canvas, Legend, Plot
from ..histogram import Histogram
from ..layout import MAX_LINES, Panel, labelled
from ..report import Result
from ..series import Series, grouped, varying
from . import percentiles
from .rails import MAX_CASES, at_most, repeats_by_rail


def plots(results: Iterable[Result]) -> Iterator[Plot]:
    for subject in grouped(filter(_is_drawable, results)):
        series = subject.split(subject.results, latency=True)
        cases = at_most(MAX_CASES, labelled(series), lambda _: False)
        panels = [
            Panel(label if varying(series) else "", [(name, one) for name in _curves(one)])
            for label, one in cases
        ]
        notes = ["Each line ends at its slowest sample."]
        if any(len(one.results) > 1 for _, one in cases):
            notes.append("Repeats are merged.")
        if len(cases) < len(series):
            notes.append(f"{len(cases)} of {len(series):,} cases are drawn.")
        if any(len(repeats_by_rail(one)) > MAX_LINES for _, one in cases):
            notes.append(f"Only the {MAX_LINES} rails with the longest tails are drawn.")
        yield Plot(subject, "Latency of the rails by percentile", panels, _draw, notes)


def _is_drawable(result: Result) -> bool:
    if result.scenario not in ("lat", "load") or result.status != "ok" or result.child("ends"):
        return False
    return sum(histogram.is_in(rail.child("latency")) for rail in result.children("rails")) > 1


def _curves(series: Series) -> dict[str, Histogram]:
    curves = {}
    for (name, namesake), repeats in repeats_by_rail(series).items():
        if merged := histogram.merge(rail.child("latency") for rail in repeats):
            curves[name if namesake == 1 else f"{name} ({namesake})"] = merged
    longest = sorted(curves, key=lambda name: -max(curves[name]))[:MAX_LINES]
    return {name: curve for name, curve in curves.items() if name in longest}


def _draw(canvas: Canvas) -> Legend:
    legend = Legend()
    for name, series in canvas.panel.lines:
        legend[name] = percentiles.draw_curve(canvas.axes, _curves(series)[name], canvas.look(name))
    percentiles.scale(canvas, [curve for one in canvas.page for curve in _curves(one).values()])
    return legend
