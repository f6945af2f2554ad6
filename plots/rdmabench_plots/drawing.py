"""What a chart hands over: a picture that is described but not yet drawn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from . import style
from .layout import MAX_PANELS, Panel, even_parts
from .report import Header
from .series import Series, Subject

Legend = dict[str, Artist]


@dataclass(frozen=True)
class Canvas:
    """One panel to draw."""

    axes: Axes
    panel: Panel
    # Every series in the picture, so that panels can share their scales.
    page: Sequence[Series]
    styles: Mapping[str, int]

    def look(self, label: str) -> dict[str, Any]:
        return style.line(self.styles[label])


@dataclass(frozen=True)
class Plot:
    subject: Subject
    title: str
    panels: list[Panel]
    draw: Callable[[Canvas], Legend]
    # What a reader must know about how the marks were derived.
    notes: Sequence[str] = ()
    # For charts with a row for each line, whose height follows from that.
    has_rows: bool = False
    # For wide panels, which are stacked: the height of each.
    panel_inches: float | None = None
    # For a picture that is not drawn from results: the reports behind it.
    reports: Sequence[Header] = ()
    # Which picture this is, and of how many, where the panels need several.
    sheet: tuple[int, int] = (1, 1)

    def sheets(self) -> Iterator["Plot"]:
        parts = even_parts(self.panels, MAX_PANELS)
        for number, panels in enumerate(parts, start=1):
            yield replace(self, panels=panels, sheet=(number, len(parts)))

    @property
    def heading(self) -> str:
        subject, (number, total) = self.subject, self.sheet
        heading = f"{subject.name or subject.scenario}: {self.title}"
        return f"{heading} ({number} of {total})" if total > 1 else heading
