import pytest

from rdmabench_plots import style
from rdmabench_plots.figures import pictures
from rdmabench_plots.report import read_reports
from samples import latency, report, result, save


@pytest.fixture
def draw(tmp_path):
    def figures(**documents):
        paths = [save(tmp_path / f"{name}.json", one) for name, one in documents.items()]
        results = [one for found in read_reports(paths) for one in found.results]
        with style.applied():
            return {" ".join(filter(None, p.name_parts)): p.figure for p in pictures(results)}

    return figures


def lines(axes):
    return {line.get_label(): [tuple(xy) for xy in line.get_xydata()] for line in axes.lines}


def sweep(**params):
    return [result(size_bytes=64, gbits=1, **params), result(size_bytes=4096, gbits=8, **params)]


def test_lines_are_labelled_by_what_differs(draw):
    figures = draw(r=report(sweep(depth=128) + sweep(depth=16) + sweep(op="read", depth=16)))
    (axes,) = figures["bw Bandwidth"].axes
    assert list(lines(axes)) == ["write, depth 16", "write, depth 128", "read, depth 16"]
    assert {"64 B", "4 KiB"} <= {tick.get_text() for tick in axes.get_xticklabels()}
    rates = lines(figures["bw Message rate"].axes[0])
    assert rates["read, depth 16"] == [(64, 1953125), (4096, 244140.625)]


def test_chosen_and_incidental_settings_do_not_split_a_line(draw):
    results = [
        result(size_bytes=n, signal_every=n, cpus=[n], warmup_iters=n, chosen=["signal_every"])
        for n in (8, 16)
    ]
    assert lines(draw(r=report(results))["bw Bandwidth"].axes[0]) == {"write": [(8, 10), (16, 10)]}


def test_repeats_give_a_median_and_a_band(draw):
    results = [result(size_bytes=size, gbits=gbits) for size in (8, 16) for gbits in (1, 9, 2)]
    (axes,) = draw(r=report(results))["bw Bandwidth"].axes
    assert lines(axes) == {"write": [(8, 2), (16, 2)]}
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 9}


def test_repeats_merge_their_histograms(draw):
    results = [result("lat", latency=latency(one)) for one in ({1000: 900}, {1000: 90, 2000: 10})]
    (axes,) = draw(r=report(results))["lat Latency"].axes
    # 10 of 1,000 samples are slow, so the step is at p99.
    assert lines(axes) == {"write": [(1, 1000), (100, 2000), (1000, 2000)]}
    assert axes.get_ylabel() == "Latency, round trip"


def test_definitions_are_labelled_and_scenarios_kept_apart(draw):
    results = [
        result("lat", latency=latency({2000: 1})),
        result("lat", op="read", latency=latency({1000: 1}, "post_to_completion")),
        result("bw", latency=latency({500: 1}, "post_to_completion")),
    ]
    figures = draw(r=report(results))
    assert set(figures) == {"lat Latency", "bw Bandwidth", "bw Message rate", "bw Latency"}
    assert lines(figures["lat Latency"].axes[0]) == {
        "write, round trip": [(1, 2000)],
        "read, post to completion": [(1, 1000)],
    }


def test_failed_results_and_null_figures_are_left_out(draw):
    absent = [result(size_bytes=8, status="failed", gbits=0), result(size_bytes=16, gbits=None)]
    figures = draw(
        r=report([*sweep(), *absent, result(size_bytes=64, gbits=1, latency=latency({}))])
    )
    assert lines(figures["bw Bandwidth"].axes[0]) == {"write": [(64, 1), (4096, 8)]}
    assert "bw Latency" not in figures


def test_one_size_is_drawn_as_bars(draw):
    (axes,) = draw(r=report([result(gbits=90), result(op="read", gbits=80)]))["bw Bandwidth"].axes
    assert [bar.get_width() for bar in axes.patches] == [90, 80]
    assert axes.get_xlabel() == "Bandwidth (Gb/s) at 4 KiB"


def test_a_wide_sweep_becomes_panels(draw):
    ops, depths = ("send", "read", "write"), (1, 4, 16, 64)
    results = [one for op in ops for depth in depths for one in sweep(op=op, depth=depth)]
    panels = draw(r=report(results))["bw Bandwidth"].axes
    assert tuple(axes.get_title("left") for axes in panels) == ops
    assert all(list(lines(axes)) == [f"depth {depth}" for depth in depths] for axes in panels)


def test_a_huge_sweep_becomes_pages_and_loses_no_line(draw):
    results = [result("lat", size_bytes=size, latency=latency({900: 5})) for size in range(1, 91)]
    figures = draw(r=report(results))
    panels = [axes for figure in figures.values() for axes in figure.axes]
    assert list(figures) == ["lat Latency 1", "lat Latency 2"]
    assert max(len(axes.lines) for axes in panels) == 7
    assert [name for axes in panels for name in lines(axes)] == [f"{n} B" for n in range(1, 91)]


def test_reports_are_compared_rather_than_merged(draw):
    figure = draw(old=report(sweep()), new=report(sweep(), simulated=True))["bw Bandwidth"]
    assert list(lines(figure.axes[0])) == ["old", "new (simulated)"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, []),
        ({"simulated": True}, ["simulated"]),
        ({"software": True, "emulated": True}, ["Soft-RoCE", "emulated"]),
    ],
)
def test_every_plot_says_when_it_is_not_of_hardware(draw, flags, expected):
    figures = draw(r=report(sweep(latency=latency({900: 5})), **flags))
    assert len(figures) == 3
    for figure in figures.values():
        heading = " ".join(text.get_text() for text in figure.texts)
        assert [w for w in ("simulated", "Soft-RoCE", "emulated") if w in heading] == expected
