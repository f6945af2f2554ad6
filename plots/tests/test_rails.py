from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from looking import lines, words
from rdmabench_plots.cli import main
from rdmabench_plots.selection import select
from samples import latency, report, result, save

BANDWIDTH = "bw: Bandwidth of the rails"
PERCENTILES = "lat: Latency of the rails by percentile"


def rail(client, server, gbits=None, **more):
    devices = {"client_device": client, "server_device": server}
    return devices | {"status": "ok", "lags": False, "gbits_per_sec": gbits} | more


def on_rails(rails, *scenario, **more):
    return result(*scenario, rails=len(rails), **more) | {"rails": rails}


def troubled():
    rails = [
        rail("a0", "b1", 100),
        rail(r"$\oops$", "b0", 50, lags=True),
        rail("a2", None, status="failed", error="no port answers"),
    ]
    return on_rails(rails, status="failed", gbits=150)


def bars(axes):
    names = (tick.get_text() for tick in axes.get_yticklabels())
    marks = zip(names, axes.patches, axes.texts, strict=True)
    return [(name, bar.get_width(), text.get_text()) for name, bar, text in marks]


def test_lagging_and_failed_rails_are_named_beside_the_total(draw):
    figures = draw(r=report([troubled()]))
    assert list(figures) == [BANDWIDTH]
    (axes,) = figures[BANDWIDTH].axes
    assert bars(axes) == [
        ("a0 → b1", 100, "100 Gbit/s"),
        (r"$\oops$ → b0", 50, "50 Gbit/s, lags"),
        ("a2 → no partner", 0, "failed"),
    ]
    assert axes.get_title("left") == "Total: 150 Gbit/s, 1 of 3 lagging, 1 of 3 failed"
    assert axes.patches[0].get_facecolor() != axes.patches[1].get_facecolor()
    assert "3 rails" in words(figures[BANDWIDTH])


def test_a_failed_run_is_written_with_its_device_names_as_text(tmp_path, capsys):
    assert main([str(save(tmp_path / "r.json", report([troubled()]))), "--out", str(tmp_path)]) == 0
    assert r"$\oops$ → b0" in (tmp_path / "bw-bandwidth-of-the-rails.svg").read_text("utf-8")
    assert "not plotted" not in capsys.readouterr().err


def test_latency_is_the_median_of_the_repeats(draw):
    def run(ns):
        figures = {"definition": "round_trip", "p50_ns": ns}
        rails = [rail("a", "b", latency=figures, lags=ns > 5000)]
        return on_rails(rails, "lat", latency=figures)

    (axes,) = draw(r=report([run(1000), run(9000), run(2000)]))[
        "lat: p50 latency of the rails"
    ].axes
    assert bars(axes) == [("a → b", 2000, "2 µs, lags in 1 of 3 runs")]
    assert axes.get_title("left").startswith("All rails together: 2 µs")


def test_a_sweep_makes_one_picture_that_keeps_the_troubled_case(read):
    results = [on_rails([rail("a", "b", 1, lags=n == 3)], size_bytes=2**n) for n in range(21)]
    plots, _ = select(read(r=report(results)))
    (plot,) = (plot for plot in plots if "rails" in plot.title)
    assert [panel.title for panel in plot.panels] == ["1 B", "8 B", "2 KiB", "1 MiB"]
    assert "4 of 21 cases are drawn, those with trouble first." in plot.notes


def test_rails_without_any_figure_have_no_picture(read):
    dead = on_rails([rail("a", None, status="failed")], status="failed", gbits=None)
    assert select(read(r=report([dead]))) == ([], [])


def timed_rail(number: int, tail_ns: int) -> dict[str, Any]:
    return rail(f"a{number}", "b", latency=latency({1000: 9, tail_ns: 1}))


def test_each_rail_has_its_own_tail(draw: Callable[..., dict[str, Figure]]) -> None:
    rails = [timed_rail(0, 1500), timed_rail(1, 2000)]
    run = on_rails(rails, "lat", latency=latency({1000: 18, 1500: 1, 2000: 1}))
    drawn = lines(draw(r=report([run]))[PERCENTILES])
    assert {name: points[-1] for name, points in drawn.items()} == {
        "a0 → b": (10, 1500),
        "a1 → b": (10, 2000),
    }


def test_of_many_rails_the_longest_tails_are_drawn(draw: Callable[..., dict[str, Figure]]) -> None:
    rails = [timed_rail(number, 1100 if number == 2 else 2000) for number in range(8)]
    figure = draw(r=report([on_rails(rails, "lat", latency=latency({1000: 80}))]))[PERCENTILES]
    assert list(lines(figure)) == [f"a{number} → b" for number in (0, 1, 3, 4, 5, 6, 7)]
    assert "longest tails" in words(figure)
