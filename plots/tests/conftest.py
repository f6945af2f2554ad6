import os
import shutil
from pathlib import Path

import pytest

from rdmabench_plots import figures, page, style
from rdmabench_plots.report import read_reports
from rdmabench_plots.selection import select
from samples import save

BINARY = os.environ.get("RDMABENCH") and shutil.which(os.environ["RDMABENCH"])


@pytest.fixture(autouse=True)
def no_rdmabench(monkeypatch, tmp_path):
    """Only the tests that ask for `binary` can find one."""
    monkeypatch.delenv("RDMABENCH", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def binary(monkeypatch, no_rdmabench):
    if not BINARY:
        pytest.skip("RDMABENCH does not name the binary")
    path = str(Path(BINARY).resolve())
    monkeypatch.setenv("RDMABENCH", path)
    return path


@pytest.fixture
def html(read):
    """The page of these reports, without pictures."""
    return lambda **documents: page.render(list(map(page.contents, read(**documents))), [], [])


@pytest.fixture
def read(tmp_path):
    def reports(**documents):
        return read_reports([save(tmp_path / f"{n}.json", one) for n, one in documents.items()])

    return reports


@pytest.fixture
def draw(read):
    """The figures of these reports, by heading."""

    def drawn(**documents):
        plots, _ = select(read(**documents))
        with style.applied():
            return {plot.heading: figures.draw(plot) for plot in plots}

    return drawn
