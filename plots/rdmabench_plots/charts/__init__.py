"""The kinds of chart. Each proposes the plots that a subject's results allow, often none."""

from collections.abc import Callable, Iterable
from functools import partial

from ..drawing import Plot
from ..series import Subject
from . import bars, heatmap, load, mix, percentiles, phases, rendezvous, repeats, sweep, timeline

# In the order of the page. Where there are too many pictures, the last go first.
CHARTS: tuple[Callable[[Subject], Iterable[Plot]], ...] = (
    load.plots,
    rendezvous.plots,
    phases.plots,
    partial(sweep.plots, slice(1)),
    heatmap.plots,
    bars.plots,
    percentiles.plots,
    mix.plots,
    repeats.plots,
    timeline.plots,
    partial(sweep.plots, slice(1, None)),
)
