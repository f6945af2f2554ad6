import pytest

from looking import legend, lines, words
from rdmabench_plots.node import ReportError
from samples import latency, report, result, search

BY_SIZE = "bw: Bandwidth by size"


def sweep(**params):
    return [result(size_bytes=64, gbits=1, **params), result(size_bytes=4096, gbits=8, **params)]


def test_lines_are_labelled_by_what_differs(draw):
    figures = draw(r=report(sweep(depth=128) + sweep(depth=16) + sweep(op="read", depth=16)))
    assert legend(figures[BY_SIZE]) == ["write, depth 16", "write, depth 128", "read, depth 16"]
    rates = lines(figures["bw: Message rate by size"])
    assert rates["read, depth 16"] == [(64, 1953125), (4096, 244140.625)]


@pytest.mark.parametrize(
    ("key", "title", "ticks"),
    [
        ("size_bytes", "size", ["256 B", "1 KiB"]),
        ("depth", "depth", ["256", "1024"]),
        ("signal_every", "signaling", ["256", "1024"]),
        ("mtu_bytes", "MTU", ["256 B", "1 KiB"]),
        ("qps", "queue pairs", ["256", "1024"]),
        ("threads", "threads", ["256", "1024"]),
        ("post_list", "post list", ["256", "1024"]),
        ("inline_bytes", "inline limit", ["256 B", "1 KiB"]),
    ],
)
def test_whatever_was_swept_goes_on_the_x_axis(draw, key, title, ticks):
    figures = draw(r=report([result(gbits=n / 256, **{key: n}) for n in (1024, 256)]))
    figure = figures[f"bw: Bandwidth by {title}"]
    assert lines(figure) == {"": [(256, 1), (1024, 4)]}
    assert {tick.get_text() for tick in figure.axes[0].get_xticklabels()} == set(ticks)
    assert all(heading.endswith(title) for heading in figures)


def test_a_multicast_is_named_with_its_transport(draw):
    figures = draw(r=report(sweep(transport="ud") + sweep(transport="ud", multicast=True)))
    assert legend(figures[BY_SIZE]) == ["UD", "UD multicast"]


def test_chosen_and_incidental_settings_do_not_split_a_line(draw):
    results = [
        result(
            size_bytes=n, signal_every=n, cpus=[n], server_cpus=[n], seed=n, chosen=["signal_every"]
        )
        for n in (8, 16)
    ]
    figures = draw(r=report(results))
    assert lines(figures[BY_SIZE]) == {"": [(8, 10), (16, 10)]}
    assert "bw: Bandwidth by signaling" not in figures


def test_the_report_says_which_settings_are_incidental(draw):
    results = [result(size_bytes=n, cage=n, seed=seed) for n in (8, 16) for seed in (1, 2)]
    figures = draw(r=report(results) | {"incidental_params": ["cage"]})
    assert legend(figures[BY_SIZE]) == ["seed 1", "seed 2"]


def test_the_report_says_that_a_search_chose_its_rates(read):
    def asked(**more):
        return read(r=report(search(200)) | more)[0].results[-1].asked

    assert "rate_per_sec" not in asked()
    assert "rate_per_sec" in asked(incidental_params=[])


@pytest.mark.parametrize(
    ("lengths", "labels"),
    [((100, 900), ["iters 100", "iters 900"]), ((100, 100), ["case 0", "case 2"])],
)
def test_only_results_of_one_case_are_repeats(draw, lengths, labels):
    cases = [
        {"size_bytes": size, "iters": iters, "gbits": gbits}
        for iters, gbits in zip(lengths, (1, 5), strict=True)
        for size in (8, 16)
    ]
    results = [result(seed=n, **one) | {"case": at} for n in (1, 2) for at, one in enumerate(cases)]
    found = lines(draw(r=report(results))[BY_SIZE])
    assert found == {labels[0]: [(8, 1), (16, 1)], labels[1]: [(8, 5), (16, 5)]}


def test_a_length_that_follows_the_size_does_not_split_a_line(draw):
    results = [result(size_bytes=n, iters=1000 // n) | {"case": n} for n in (8, 16)]
    assert lines(draw(r=report(results))[BY_SIZE]) == {"": [(8, 10), (16, 10)]}


def test_a_damaged_setting_stays_off_an_axis(draw):
    with pytest.raises(ReportError, match=r"results\[1\].params.depth should be a number"):
        draw(r=report([result(depth=1), result(depth=-1)]))


def test_a_setting_that_one_verb_lacks_stays_out_of_the_legend(draw):
    results = sweep(inline_bytes=256) + sweep(op="read", inline_bytes=None)
    assert legend(draw(r=report(results))[BY_SIZE]) == ["write", "read"]


def test_a_set_value_is_kept_apart_from_a_chosen_one(draw):
    results = sweep(inline_bytes=0) + sweep(inline_bytes=256, chosen=["inline_bytes"])
    assert legend(draw(r=report(results))[BY_SIZE]) == ["inline 0 B", "default"]


def test_repeats_give_a_median_a_band_and_a_spread(draw):
    figures = draw(r=report([result(size_bytes=n, gbits=g) for n in (8, 16) for g in (1, 9, 2)]))
    assert lines(figures[BY_SIZE]) == {"": [(8, 2), (16, 2)]}
    assert set(figures[BY_SIZE].axes[0].collections[0].get_paths()[0].vertices[:, 1]) == {1, 9}
    assert list(figures["bw: Bandwidth over repeats"].axes[0].lines[1].get_xdata()) == [-50, 350, 0]


def test_two_sweeps_give_a_heat_map_with_gaps_left_blank(draw):
    results = [result(size_bytes=s, depth=d, gbits=s * d) for s in (1, 2, 3) for d in (1, 10)]
    figure = draw(r=report(results[:-1]))["bw: Bandwidth by size and depth"]
    assert figure.axes[0].images[0].get_array().tolist() == [[1, 2, 3], [10, 20, None]]


def test_sweeps_that_only_cross_give_no_heat_map_and_no_lone_points(draw):
    figures = draw(r=report(sweep() + [result(depth=depth) for depth in (1, 2)]))
    assert lines(figures[BY_SIZE]) == {"": [(64, 1), (4096, 8)]}
    assert "bw: Bandwidth by size and depth" not in figures


def test_failed_results_and_null_figures_are_left_out(draw):
    absent = [result(size_bytes=8, status="failed", gbits=0), result(size_bytes=16, gbits=None)]
    figures = draw(r=report([*sweep(latency=latency({})), *absent]))
    assert lines(figures[BY_SIZE]) == {"": [(64, 1), (4096, 8)]}
    assert "bw: Latency by percentile" not in figures


def test_named_cases_that_sweep_nothing_are_compared_as_bars(draw):
    figures = draw(r=report([result(name="bulk", gbits=90), result(name="_rpc", depth=1, gbits=8)]))
    (axes,) = figures.pop("bw: Bandwidth by case").axes
    assert [bar.get_width() for bar in axes.patches] == [90, 8]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["bulk", "_rpc"]
    assert not figures


def test_one_figure_makes_no_plot(draw):
    assert not draw(r=report([result()]))


def test_a_wide_sweep_becomes_panels(draw):
    ops, depths = ("send", "read", "write"), (1, 4, 16, 64)
    figure = draw(r=report([r for op in ops for d in depths for r in sweep(op=op, depth=d)]))[
        BY_SIZE
    ]
    assert tuple(axes.get_title("left") for axes in figure.axes) == ops
    assert legend(figure) == [f"depth {depth}" for depth in depths]


def test_reports_are_compared_rather_than_merged(draw):
    figure = draw(old=report(sweep()), new=report(sweep(), simulated=True))[BY_SIZE]
    assert legend(figure) == ["old", "new (simulated device)"]
    assert "Not hardware figures where marked" in words(figure)


def test_a_dwarfed_panel_gets_its_own_scale(draw):
    speeds = {"write": 100, "send": 1}
    results = [
        result(op=op, size_bytes=size, depth=depth, gbits=gbits)
        for op, gbits in speeds.items()
        for size in (8, 16)
        for depth in (1, 2, 4, 8)
    ]
    fast, slow = draw(r=report(results))[BY_SIZE].axes
    assert (fast.get_ylim(), slow.get_ylim()) == ((0, 108), (0, 1.08))
    assert slow.get_ylabel().endswith("(own scale)")
