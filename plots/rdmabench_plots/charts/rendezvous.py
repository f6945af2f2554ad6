"""A rendezvous against plain sends of the same bytes, by size."""

from collections.abc import Iterator

from ..axes import PARAMETERS
from ..drawing import Canvas, Legend, Plot
from ..layout import arrange
from ..measures import P50, latency
from ..node import Node
from ..report import Result
from ..series import Subject, points
from .sweep import draw_sweep, repeats_note

_SIZE = PARAMETERS[0]


def _plain_sends(result: Result) -> Node:
    phases = {one.text("name"): one for one in result.child("details").children("phases")}
    return phases.get("plain send instead", Node({}, "")).child("latency")


_PLAIN = latency("p50", _plain_sends)


def plots(subject: Subject) -> Iterator[Plot]:
    found = subject.measured(_PLAIN, [_SIZE.key])
    series = [one for one in found if len(points(one, _SIZE.key, _PLAIN)) > 1]
    notes = ["The lower line is the quicker.", repeats_note(series, _SIZE, _PLAIN)]
    yield Plot(subject, "Rendezvous against plain send by size", arrange(series, []), _draw, notes)


def _draw(canvas: Canvas) -> Legend:
    legend = draw_sweep(_SIZE, {"rendezvous": P50, "plain send instead": _PLAIN}, canvas)
    canvas.axes.set_ylabel("p50 time of one cycle")
    return legend
