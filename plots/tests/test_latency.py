import pytest

from looking import legend, lines, points, words
from samples import latency, offered, report, result, search


def test_repeats_merge_their_histograms(draw):
    results = [result("lat", latency=latency(one)) for one in ({1000: 900}, {1000: 90, 2000: 10})]
    figure = draw(r=report(results))["lat: Latency by percentile"]
    # 10 of 1,000 samples are slow, so the step is at p99.
    assert lines(figure) == {"": [(1, 1000), (100, 2000), (1000, 2000)]}
    assert figure.axes[0].get_ylabel() == "Latency\n(round trip)"


def test_a_long_sweep_is_thinned_and_says_so(draw):
    one = latency({900: 5})
    figures = draw(r=report([result("lat", size_bytes=n, latency=one) for n in range(1, 92)]))
    figure = figures["lat: Latency by percentile"]
    assert legend(figure) == [f"{n} B" for n in range(1, 92, 15)]
    assert "7 of 91 curves" in words(figure)


@pytest.mark.parametrize("name", ["perftest", "long" * 50])
def test_a_halved_latency_is_labelled_beside_a_whole_one(draw, name):
    def run(definition, ns):
        figures = {"definition": definition, "p50_ns": ns, "p99_ns": None, "histogram": None}
        return report([result("lat", size_bytes=n, gbits=None, latency=figures) for n in (2, 4)])

    (figure,) = draw(ours=run("round_trip", 2000), **{name: run("half_round_trip", 900)}).values()
    (whole, first), (halved, second) = lines(figure).items()
    assert (whole, first) == ("ours, round trip", [(2, 2000), (4, 2000)])
    assert halved.endswith(", half round trip")
    assert second == [(2, 900), (4, 900)]


def test_an_overloaded_run_is_hollow_and_off_the_line(draw):
    results = [offered(100, 2000), offered(200, 4000), offered(400, 90_000, sustained=False)]
    figure = draw(r=report(results))["load: Latency by offered load"]
    assert [(100, 2000), (200, 4000)] in points(figure.axes[0])
    hollow = [line for line in figure.axes[0].lines if line.get_markerfacecolor() == "white"]
    assert [xy for line in hollow for xy in line.get_xydata().tolist()] == [
        [400, 45_000],
        [400, 90_000],
    ]
    assert legend(figure) == ["p50", "p99", "hollow: not sustained"]


def test_a_search_is_one_curve_with_its_objective_and_answer(draw):
    (figure,) = draw(r=report(search(200))).values()
    (axes,) = figure.axes
    assert [(100, 2000), (200, 3500)] in points(axes)
    assert points(axes)[-2:] == [[(0, 5000), (1, 5000)], [(200, 0), (200, 1)]]
    assert words(axes) == "capacity 200 /s, or 6.554 Mbit/s"
    figure.draw_without_rendering()
    (below,) = axes.child_axes
    assert below.get_xlim()[1] == pytest.approx(axes.get_xlim()[1] * 4096 * 8e-9)


def test_no_words_cover_the_points_of_a_search(draw):
    (figure,) = draw(r=report(search(200))).values()
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert "objective: p99 ≤ 5 µs" in legend(figure)
    for label in [*axes.texts, axes.get_legend()]:
        assert not label.get_window_extent().overlaps(axes.get_window_extent())


def test_a_search_with_no_answer_says_so(draw):
    (figure,) = draw(r=report(search(None))).values()
    assert "no rate met the objective" in words(figure.axes[0])
    assert legend(figure) == ["p50", "p99", "hollow: not sustained", "objective: p99 ≤ 5 µs"]


def test_searches_of_two_reports_are_overlaid(draw):
    figures = draw(old=report(search(100)), new=report(search(200)))
    assert legend(figures["capacity: p99 latency by offered load"])[:2] == ["old", "new"]
    bars = figures["capacity: Capacity by case"].axes[0].patches
    assert [bar.get_width() for bar in bars] == [100, 200]


def test_each_part_of_a_mix_has_a_line(draw):
    mix = [
        {"op": "read", "size_bytes": 4096, "weight": 7},
        {"op": "send", "size_bytes": 64, "weight": 3},
    ]
    one = offered(100, 2000, mix=mix, op="read", name="load read:4KiB:7+send:64B:3")
    one["load"]["parts"] = [p | {"latency": latency({100 * p["weight"]: 1})} for p in mix]
    found = lines(draw(r=report([one]))["load: Latency of each part of the mix"])
    times = "\N{MULTIPLICATION SIGN}"
    assert found == {f"7{times} read 4 KiB": [(1, 700)], f"3{times} send 64 B": [(1, 300)]}


def test_the_least_steady_runs_are_drawn_through_time(draw):
    def run(depth, dip):
        levels = [8, dip, *[8] * 8]
        intervals = [
            {"start_ns": 10 * n, "elapsed_ns": 10, "messages": level, "gbits_per_sec": level}
            for n, level in enumerate(levels)
        ]
        return result(depth=depth) | {"intervals": intervals}

    results = [run(depth, 0 if depth == 5 else 8) for depth in range(1, 7)]
    figure = draw(r=report(results))["bw: Throughput through time"]
    assert figure.axes[0].get_title("left") == "depth 5"
    assert points(figure.axes[0])[0][:5] == [(0, 8), (10, 8), (10, 0), (20, 0), (20, 8)]
    assert "4 least steady of 6" in words(figure)


def test_stalls_are_shaded_through_time(draw):
    intervals = [
        {"start_ns": 10 * n, "elapsed_ns": 10, "messages": 8, "gbits_per_sec": 8} for n in range(10)
    ]
    stalls = [{"start_ns": 12, "length_ns": 5}, {"start_ns": 60, "length_ns": 20}]
    figures = draw(r=report([result() | {"intervals": intervals, "stalls": stalls}]))
    figure = figures["bw: Throughput through time"]
    assert [(s.get_x(), s.get_width()) for s in figure.axes[0].patches] == [(12, 5), (60, 20)]
    assert legend(figure) == ["shaded: stall"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, []),
        ({"simulated": True}, ["simulated"]),
        ({"software": True, "emulated": True}, ["software", "emulated"]),
    ],
)
def test_every_plot_says_when_it_is_not_of_hardware(draw, flags, expected):
    results = [result(size_bytes=n, latency=latency({900: 5})) for n in (8, 8, 16)]
    figures = draw(r=report(results + search(200), **flags))
    assert len(figures) == 6
    for figure in figures.values():
        assert [w for w in ("simulated", "software", "emulated") if w in words(figure)] == expected
