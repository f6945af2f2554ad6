import re

from looking import rows
from rdmabench_plots import page
from rdmabench_plots.selection import select
from samples import SLO, report, result, search


def test_the_summary_repeats_the_planning_and_counts_a_search_once(read):
    missed = result(name="bulk") | {"expectations": [SLO[0] | {"measured": 7500, "met": False}]}
    failed = result(status="failed", gbits=None) | {"error": "the peer left"}
    planning = {"traffic": "read", "peak_gbits_per_sec": 97.5, "share_of_line_rate": 0.975}
    document = report([*search(200), missed, failed], simulated=True) | {"planning": [planning]}
    top = page.render(read(r=document), [], []).split('id="plots"')[0]
    assert top.index("Not hardware figures: simulated device") < top.index('id="summary"')
    assert "<b>2</b> ok" in top
    assert "<b>1</b> failed" in top
    assert list(filter(None, rows(top))) == [
        ["read", "97.5 Gbit/s", "97.5%"],
        ["capacity write", "4 KiB, depth 128", "p99 ≤ 5 µs", "200 /s", "450 /s"],
        ["bulk (bw)", "write, 4 KiB, depth 128", "1", "p99 ≤ 5 µs", "7.5 µs"],
        ["bw write", "4 KiB, depth 128", "failed", "the peer left"],
    ]


def test_unknown_scenarios_and_definitions_are_listed(read):
    odd = {"scenario": "kv", "status": "ok", "params": {"keys": {"zipf": 0.9}}}
    odd["latency"] = {"definition": "per_lookup", "mean_ns": 1500}
    html = page.render(read(r=report([odd])), [], [])
    assert ["kv", 'keys {"zipf": 0.9}', "1.5 µs", "per lookup"] in rows(html)
    assert ["hostname", "a", "b"] in rows(html)


def test_text_is_escaped_and_nothing_is_fetched(read):
    text = '<script>alert("x")</script>'
    one = result(name=text) | {"warnings": [{"code": "loss", "message": text}]}
    html = page.render(read(r=report([one], name=text) | {"command": text + "\ud800"}), [], [])
    assert ["loss", "1", text, text] in rows(html)
    assert not re.search(rb"<script|<link|https?:|url\(", html.encode())


def test_a_large_report_is_bounded_and_keeps_its_rare_rows(read):
    results = [result(name=f"case {n // 10}", size_bytes=n % 10) for n in range(9_999)]
    reports = read(r=report([*results, result("kv")]))
    plots, left_out = select(reports[0].results)
    assert [plot.heading for plot in plots] == [f"case {n}: Bandwidth by size" for n in range(40)]
    html = page.render(reports, [], left_out)
    assert "Plots left out: 1,960" in html
    assert "Rows left out: 9,500 of 10,000" in html
    assert "<td>kv write</td>" in html
    assert len(html) < 200_000


def test_pictures_beyond_the_size_limit_are_named_instead(read, monkeypatch):
    monkeypatch.setattr(page, "MAX_EMBEDDED_BYTES", 200)
    reports = read(r=report(search(200)))
    ((plot,), _) = select(reports[0].results)
    pictures = [page.picture(plot, stem, b"x" * 90, b"x" * 99) for stem in ("first", "second")]
    html = page.render(reports, pictures, [])
    assert html.count("<img") == 1
    assert "only in their own files: second.png." in html
