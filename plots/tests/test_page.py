"""The page where rdmabench gives no tables. `test_tables.py` has the page where it does."""

import re
import sys

import pytest

from looking import items
from rdmabench_plots import page
from rdmabench_plots.selection import select
from samples import SLO, report, result, search


def test_the_page_tells_all_that_went_wrong_and_counts_a_search_once(html):
    missed = result(name="bulk") | {"expectations": [SLO[0] | {"measured": 7500, "met": False}]}
    met = result(name="fine") | {"expectations": [SLO[0] | {"measured": 10, "met": True}]}
    failed = result(status="failed", gbits=None) | {"error": "the peer left"}
    warned = result() | {"warnings": [{"code": "loss", "message": "3 never arrived"}]}
    document = report([*search(None), missed, met, failed, warned, warned], simulated=True)
    found = html(r=document | {"complete": False})
    assert items(found) == [
        "1 failed",
        "5 ok",
        "bw write, 4 KiB: the peer left",
        "bulk, 4 KiB: wanted p99 ≤ 5 µs, measured 7.5 µs",
        "3 never arrived",
    ]
    assert "no rate met the objective: 1, the first being capacity write, 4 KiB." in found
    assert found.index("Not hardware figures: simulated device") < found.index('id="summary"')
    assert "The run did not finish." in found
    assert "name it in RDMABENCH" in found


def test_a_verdict_leads_the_page(html):
    finding = {"code": "slow", "hostname": "<n>", "device": "mlx5_1", "message": "too low"}
    found = html(r=report([result()]) | {"verdict": {"passed": False, "findings": [finding]}})
    assert items(found)[0] == "slow: <n> mlx5_1: too low"
    assert '<p class="verdict fail">FAIL</p>' in found


def test_text_is_escaped_and_nothing_is_fetched(html):
    text = '<script>alert("x")</script>'
    one = result(name=text, status=text) | {"error": text + "\ud800"}
    one["warnings"] = [{"code": "loss", "message": text}]
    found = html(r=report([one], name=text))
    assert items(found) == [f"1 {text}", f"{text}, 4 KiB: {text} ", text]
    assert not re.search(rb"<script|<link|https?:|url\(", found.encode(), re.IGNORECASE)


def test_a_large_report_is_bounded_and_keeps_its_one_failure(read):
    results = [result(name=f"case {n // 10}", size_bytes=n % 10) for n in range(9_999)]
    results += [result(status="skipped")] * 300 + [result("kv", status="failed") | {"error": "no"}]
    reports = read(r=report(results))
    plots, left_out = select(reports)
    assert [plot.heading for plot in plots] == [f"case {n}: Bandwidth by size" for n in range(40)]
    html = page.render([page.contents(reports[0])], [], left_out)
    assert "Plots left out: 1,960" in html
    assert "Left out: 200 of 300" in html
    assert "kv write, 4 KiB: no" in items(html)
    assert len(html) < 20_000


def stand_in(folder, code):
    """A program named rdmabench, in the folder that the tests have as their PATH."""
    path = folder / "rdmabench"
    path.write_text(f"#!{sys.executable}\nimport sys, time\n{code}\n")
    path.chmod(0o755)


FRAGMENT = "".join(
    f'<section class="{name}"><h2>x</h2><p>its {name}</p></section>'
    for name in ("summary", "results", "warnings", "hosts")
)


def test_rdmabench_is_found_on_the_path_unless_another_is_named(html, tmp_path, monkeypatch):
    stand_in(tmp_path, f"print({FRAGMENT!r})")
    found = html(r=report([result()]))
    assert found.index("its summary") < found.index("its results")
    assert 'id="plots"' not in found
    assert "no tables" not in found
    monkeypatch.setenv("RDMABENCH", str(tmp_path / "gone"))
    assert "gone cannot be run" in html(r=report([result()]))


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("sys.exit('error: invalid value <html>')", "(error: invalid value &lt;html&gt;)"),
        (f"print({FRAGMENT!r}); sys.exit(1)", "gave none"),
        (f"print({FRAGMENT[:-20]!r})", "gave none"),
        ("time.sleep(60)", "did not answer in 1 s"),
    ],
    ids=["older", "failing", "cut short", "stuck"],
)
def test_an_unusable_rdmabench_counts_as_absent(html, tmp_path, monkeypatch, code, why):
    monkeypatch.setattr(page, "SHOW_SECONDS", 1 if "sleep" in code else 60)
    stand_in(tmp_path, code)
    found = html(r=report([result(status="failed")]))
    assert why in found
    assert items(found)[0] == "1 failed"


def test_pictures_beyond_the_size_limit_are_named_instead(read, monkeypatch):
    monkeypatch.setattr(page, "MAX_EMBEDDED_BYTES", 200)
    reports = read(r=report(search(200)))
    ((plot,), _) = select(reports)
    pictures = [page.picture(plot, stem, b"x" * 90, b"x" * 99) for stem in ("first", "second")]
    html = page.render([page.contents(reports[0])], pictures, [])
    assert html.count("<img") == 1
    assert "only in their own files: second.png." in html
