import os
import signal
from dataclasses import replace

import pytest

from rdmabench_plots import rendering
from rdmabench_plots.node import ReportError
from rdmabench_plots.selection import select
from samples import report, result


@pytest.fixture
def plots(read, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    found, _ = select(read(r=report([result(size_bytes=size) for size in (0, 64)])))
    assert len(found) == 2
    return found


def test_workers_draw_the_same_files_in_the_same_order(plots):
    assert list(rendering.render_all(plots)) == [rendering.render(plot) for plot in plots]


def test_damage_that_a_worker_finds_is_reported(plots):
    def damaged(_):
        raise ReportError("r.json: results[0] is damaged")

    with pytest.raises(ReportError, match="is damaged"):
        list(rendering.render_all([replace(plot, draw=damaged) for plot in plots]))


def test_a_lost_worker_is_not_awaited_for_ever(plots, monkeypatch):
    def die(_):
        os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(rendering, "PICTURE_SECONDS", 1)
    with pytest.raises(OSError, match="was not drawn in 1 s"):
        list(rendering.render_all([replace(plot, draw=die) for plot in plots]))
