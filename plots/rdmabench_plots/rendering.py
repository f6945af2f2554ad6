"""Turning plots into PNG and SVG, on several cores: this is most of the time that a run takes."""

import errno
import io
import multiprocessing
import os
import signal
import sys
from collections.abc import Generator, Sequence

from . import figures, style
from .drawing import Plot

MAX_WORKERS = 8
PICTURE_SECONDS = 300

# A plot holds closures, which cannot be sent to a worker. A forked one finds them here.
_inherited: Sequence[Plot] = ()


def render_all(plots: Sequence[Plot]) -> Generator[tuple[bytes, bytes], None, None]:
    """The PNG and the SVG of each, in order."""
    # Elsewhere, forking is unsafe or impossible.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    workers = min(cores, len(plots), MAX_WORKERS)
    if workers < 2:
        yield from map(render, plots)
        return
    with multiprocessing.get_context("fork").Pool(workers, _inherit, (plots,)) as pool:
        rendered = pool.imap(_render_inherited, range(len(plots)))
        for plot in plots:
            try:
                yield rendered.next(PICTURE_SECONDS)
            except multiprocessing.TimeoutError:
                why = (
                    f'"{plot.heading}" was not drawn in {PICTURE_SECONDS} s; if memory ran out, '
                    "give the script fewer cores with taskset"
                )
                raise OSError(errno.ETIMEDOUT, why) from None


def render(plot: Plot) -> tuple[bytes, bytes]:
    png, svg = io.BytesIO(), io.BytesIO()
    with style.applied():
        figure = figures.draw(plot)
        figures.settle(figure)
        figure.savefig(png, format="png", metadata={"Date": None})
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()


def _inherit(plots: Sequence[Plot]) -> None:
    global _inherited
    _inherited = plots
    # Ctrl-C reaches the parent too, which ends the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _render_inherited(number: int) -> tuple[bytes, bytes]:
    return render(_inherited[number])
