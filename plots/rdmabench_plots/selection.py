"""Choosing which of the possible plots to draw."""

from collections.abc import Sequence

from .charts import CHARTS, matrix
from .drawing import Plot
from .layout import fair_share
from .model import Mesh, Result
from .series import subjects

MAX_PICTURES = 40


def select(results: Sequence[Result], meshes: Sequence[Mesh] = ()) -> tuple[list[Plot], list[Plot]]:
    """The plots to draw, and those left out. No case and no long plot crowds out the rest."""
    possible = [plot for mesh in meshes for plot in matrix.plots(mesh, len(meshes) > 1)]
    possible += [
        sheet
        for subject in subjects(results)
        for chart in CHARTS
        for plot in chart(subject)
        for sheet in plot.sheets()
    ]
    first_sheets_first = sorted(possible, key=lambda plot: plot.sheet[0])
    kept = {id(plot) for plot in fair_share(first_sheets_first, MAX_PICTURES, _subject_id)}
    return [p for p in possible if id(p) in kept], [p for p in possible if id(p) not in kept]


def _subject_id(plot: Plot) -> int:
    return id(plot.subject)
