import pytest

from looking import legend, words
from rdmabench_plots.selection import select
from rdmabench_plots.settings import notable
from samples import report, result


def sweep(**params):
    return [result(size_bytes=size, **params) for size in (64, 4096)]


@pytest.mark.parametrize("chosen", [[], ["gpu_registration", "server_gpu_registration"]])
def test_host_and_gpu_memory_are_two_lines(draw, chosen):
    host = sweep(gpu="none", server_gpu="none", inline_bytes=256, chosen=["inline_bytes"])
    registered = {"gpu_registration": "dmabuf", "server_gpu_registration": "dmabuf"}
    gpu = sweep(gpu="cuda", server_gpu="cuda", inline_bytes=0, chosen=chosen, **registered)
    figures = draw(r=report(host + gpu))
    assert list(figures) == ["bw: Bandwidth by size", "bw: Message rate by size"]
    for figure in figures.values():
        assert legend(figure) == ["host memory", "cuda memory"]
        assert "memory" not in words(figure)


def test_host_memory_goes_unsaid_and_is_what_older_reports_used(read):
    reports = read(old=report(sweep()), new=report(sweep(gpu="none", server_gpu="none", rails=1)))
    plots, _ = select(reports)
    assert [label for label, _ in plots[0].panels[0].lines] == ["old", "new"]
    assert notable(reports[1].results[0].asked) == "write, 64 B, depth 128"


def test_ends_that_differ_are_both_named(read):
    (found,) = read(r=report([result(gpu="rocm:1", server_gpu="none")]))
    assert notable(found.results[0].asked).endswith("client rocm:1, server host memory")
