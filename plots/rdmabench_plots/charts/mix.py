"""Latency by percentile for each kind of message in a mix, or for each verb of a long one."""

from collections.abc import Iterator

from .. import histogram, labels, style
from ..drawing import Canvas, Legend, Plot
from ..histogram import Histogram
from ..layout import MAX_LINES, arrange, thin
from ..node import Node
from ..report import Result
from ..series import Series, Subject, group_by
from .percentiles import draw_curve, scale


def plots(subject: Subject) -> Iterator[Plot]:
    mixes = [result for result in subject.finals if _parts(result)]
    series, thinned = thin(subject.split(mixes, latency=True), others=3)
    notes = ["Each line ends at its slowest sample.", thinned]
    if len({_name(part) for result in mixes for part in _parts(result)}) > MAX_LINES:
        notes.append(f"Only the first {MAX_LINES} kinds of message are drawn.")
    if not all(result.sustained for one in series for result in one.results):
        notes.append("Includes runs that did not sustain their load.")
    yield Plot(subject, "Latency of each part of the mix", arrange(series, []), _draw, notes)


def _parts(result: Result) -> list[Node]:
    for parts in (
        result.child("load").children("parts"),
        result.child("details").children("verbs"),
    ):
        if timed := [part for part in parts if histogram.is_in(part.child("latency"))]:
            return timed
    return []


def _name(part: Node) -> str:
    return labels.part(part) if "size_bytes" in part.raw else f"every {part.text('op')}"


def _histograms(series: Series) -> dict[str, Histogram]:
    kinds = group_by((part for one in series.results for part in _parts(one)), _name)
    return {k: histogram.merge(p.child("latency") for p in parts) for k, parts in kinds.items()}


def _draw(canvas: Canvas) -> Legend:
    page = [_histograms(series) for series in canvas.page]
    kinds = list(dict.fromkeys(label for found in page for label in found))[:MAX_LINES]
    legend: Legend = {
        label: draw_curve(canvas.axes, samples, style.line(kinds.index(label)))
        for label, samples in _histograms(canvas.panel.lines[0][1]).items()
        if samples and label in kinds
    }
    scale(canvas, [samples for found in page for samples in found.values()])
    return legend
