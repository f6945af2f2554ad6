"""Choosing which of the possible plots to draw."""

from collections.abc import Sequence
from dataclasses import replace

from .charts import CHARTS, by_date, matrix, rail_percentiles, rails, tuning
from .collection import Collection
from .drawing import Plot
from .report import Report, Result
from .series import group_by, subjects

MAX_PICTURES = 40


def _worth_drawing(report: Report) -> Sequence[Result]:
    """A mesh's verdict has its own grid, and a link's short cases only check or prepare."""
    if report.child("tuning"):
        # A search's tries are no sweep, and have a picture of their own.
        return []
    if not report.child("verdict"):
        return report.results
    timed = (one for one in report.results if one.name.startswith(("bandwidth", "latency")))
    return [one for one in timed if not one.child("ends")]


def select_all(given: Collection) -> tuple[list[Plot], list[Plot]]:
    """As `select`, after the plots by date."""
    dated = list(by_date.plots(given.history)) if given.history else []
    plots, left_out = select(given.overlaid, MAX_PICTURES - len(dated))
    noted = [replace(plot, notes=[given.overlay_note, *plot.notes]) for plot in plots]
    return dated + noted, left_out


def select(reports: Sequence[Report], most: int = MAX_PICTURES) -> tuple[list[Plot], list[Plot]]:
    """The plots to draw, and those left out. No case and no long plot crowds out the rest."""
    meshes = [report for report in reports if report.child("mesh")]
    possible = [plot for report in meshes for plot in matrix.plots(report, len(meshes) > 1)]
    tuned = [report for report in reports if report.child("tuning")]
    possible += [plot for report in tuned for plot in tuning.plots(report, len(reports) > 1)]
    results = [result for report in reports for result in _worth_drawing(report)]
    possible += rails.plots(results)
    possible += rail_percentiles.plots(results)
    possible += [
        sheet
        for subject in subjects(results)
        for chart in CHARTS
        for plot in chart(subject)
        for sheet in plot.sheets()
    ]
    first_sheets_first = sorted(possible, key=lambda plot: plot.sheet[0])
    queues = group_by(first_sheets_first, lambda plot: id(plot.subject)).values()
    turns = {id(plot): turn for queue in queues for turn, plot in enumerate(queue)}
    in_turn = sorted(first_sheets_first, key=lambda plot: turns[id(plot)])
    kept = set(map(id, in_turn[:most]))
    return [p for p in possible if id(p) in kept], [p for p in possible if id(p) not in kept]
