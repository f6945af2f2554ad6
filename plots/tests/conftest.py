import pytest

from rdmabench_plots import figures, style
from rdmabench_plots.report import read_reports
from rdmabench_plots.selection import select
from samples import save


@pytest.fixture
def read(tmp_path):
    def reports(**documents):
        return read_reports([save(tmp_path / f"{n}.json", one) for n, one in documents.items()])

    return reports


@pytest.fixture
def draw(read):
    """The figures of these reports, by heading."""

    def drawn(**documents):
        reports = read(**documents)
        results = [one for found in reports for one in found.results]
        plots, _ = select(results, [found.mesh for found in reports if found.mesh])
        with style.applied():
            return {plot.heading: figures.draw(plot) for plot in plots}

    return drawn
