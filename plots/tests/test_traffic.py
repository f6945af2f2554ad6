"""Backgrounds, long mixes, shares of the peak, and `tune`."""

from looking import legend, words
from samples import latency, offered, report, result


def test_idle_and_loaded_are_named(draw):
    traffic = {"op": "write", "size_bytes": 65536, "depth": 128}
    paced = traffic | {"rate_per_sec": 1e9 / 8 / 65536, "service_level": 1}
    runs = [result("lat", latency=latency({900: 9}), background=b) for b in (None, traffic, paced)]
    assert legend(draw(r=report(runs))["lat: Latency by percentile"]) == [
        "idle",
        "beside write 64 KiB",
        "beside write 64 KiB at 1 Gbit/s in service level 1",
    ]


def test_a_long_mix_is_drawn_by_verb_under_a_short_name(draw):
    mix = [{"op": ("read", "write")[n % 2], "size_bytes": n, "weight": 1} for n in range(1000)]
    verbs = [{"op": op, "latency": latency({900: 9})} for op in ("read", "write")]
    run = result("load", name="load read+write (1000 rows)", mix=mix)
    figure = draw(r=report([run | {"details": {"verbs": verbs}}]))[
        "load: Latency of each part of the mix"
    ]
    assert legend(figure) == ["every read", "every write"]
    assert "read+write (1,000 rows)" in words(figure)


def test_shares_of_the_peak_make_one_curve(draw):
    runs = [offered(share * 1000, 4000, share_of_peak=share) for share in (0.5, 0.9)]
    (axes,) = draw(r=report(runs))["load: Latency by offered load"].axes
    assert list(axes.lines[0].get_xdata()) == [500, 900]


def test_tune_has_one_picture_with_its_confirmed_answers(draw):
    runs = [result(depth=depth, gbits=depth) for depth in range(1, 41)]
    tuning = {
        "best": {"params": runs[39]["params"], "messages_per_sec": 2e6},
        "cheapest": {"params": runs[38]["params"], "messages_per_sec": 1.95e6},
    }
    (figure,) = draw(r=report(runs) | {"tuning": tuning}).values()
    assert words(figure.axes[0]).startswith("2 M/s, best 1.95 M/s, cheapest")
    names = [tick.get_text() for tick in figure.axes[0].get_yticklabels()]
    assert (names[0], names[1], names[-1]) == ("depth 40", "depth 39", "depth 1")
