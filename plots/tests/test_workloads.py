from looking import lines, points, words
from samples import latency, report, result


def workload(scenario, own, phases=(), details=(), name=None, **more):
    one = result(scenario, name=name or scenario, workload={scenario: own}, **more)
    return one | {"details": {"phases": list(phases), **dict(details)}}


def repeated(name, samples):
    return {"name": name, "latency": latency(samples, "step")}


def migration():
    own = {"memory_bytes": 2**26, "dirty": {"share": 0.05}, "max_downtime_ns": 1000}
    final = {"name": "final round", "elapsed_ns": 2000, "pages": 1819, "gbits_per_sec": 33}
    return workload("migrate", own, [final], {"downtime_ns": 2000, "converged": False})


def test_phases_have_a_panel_for_each_method_and_the_median_of_the_repeats(draw):
    runs = [("qp-flags", 100), ("qp-flags", 200), ("qp-flags", 900), ("reregister", 500)]
    results = [workload("failover", m, [repeated("switch", {ns: 9, 2 * ns: 1})]) for m, ns in runs]
    panels = draw(r=report(results))["failover: Phases"].axes
    assert {axes.get_title("left"): points(axes) for axes in panels} == {
        "method qp-flags": [[(200, 0), (400, 0)]],
        "method reregister": [[(500, 0), (1000, 0)]],
    }


def test_a_round_shows_its_pages_and_bandwidth(draw):
    figure = draw(r=report([migration()]))["migrate: Phases"]
    (text,) = figure.axes[0].child_axes[0].get_yticklabels()
    assert text.get_text() == "2 µs, 1,819 pages, 33 Gbit/s"
    assert "memory 64 MiB, dirty 5% a round, max downtime 1 µs" in words(figure)


def test_the_rendezvous_is_set_against_plain_sends(draw):
    results = [
        workload(
            "getput",
            {"batch": 1},
            [repeated("plain send instead", {plain: 5})],
            name="getput get",
            op="read",
            size_bytes=size,
            latency=latency({cycle: 5}, "step"),
        )
        for size, cycle, plain in [(64, 900, 500), (4096, 1000, 2000)]
    ]
    assert lines(draw(r=report(results))["getput: Rendezvous against plain send by size"]) == {
        "rendezvous": [(64, 900), (4096, 1000)],
        "plain send instead": [(64, 500), (4096, 2000)],
    }


def test_imported_results_are_labelled(draw, html):
    half = {"definition": "half_round_trip", "count": 0, "p50_ns": 700, "p99_ns": None}
    source = {"details": {"imported_from": "lat.txt, line 3"}}
    results = [result("lat", gbits=None, latency=half, size_bytes=n) | source for n in (2, 4)]
    host = {"role": "client", "hostname": None, "clock": None, "device": {"name": None}}
    document = report(results) | {"hosts": [host]}
    (figure,) = draw(r=document).values()
    assert "Imported from perftest." in words(figure)
    assert figure.axes[0].get_ylabel() == "p50 latency\n(half round trip)"
    assert "Imported from perftest." in html(r=document)
