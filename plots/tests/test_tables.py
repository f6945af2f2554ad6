"""`rdmabench show --format html`, and the page that embeds it."""

import json
import re
import subprocess

import pytest

from looking import items, rows
from rdmabench_plots.cli import main
from samples import ROOT, SLO, released

pytestmark = pytest.mark.usefixtures("binary")

HOSTILE = '</section><script>alert("x")</script>&amp;'


def section(page, name):
    return re.search(rf'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def has_row(page, *cells):
    return any(set(cells) <= set(row) for row in rows(page))


def with_results(*changes):
    document = released("report-v1")
    return document | {"results": [document["results"][0] | change for change in changes]}


def test_the_figures_are_those_of_markdown(html, binary):
    path = ROOT / "tests/fixtures/report-v1-workloads.json"
    command = [binary, "show", path, "--format", "markdown"]
    markdown = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    figure = re.compile(r"[\d.]+ (?:[nµm]?s|[kMG]bit/s)")
    cells = [cell.strip() for cell in markdown.split("|")]
    results = section(html(r=released("report-v1-workloads")), "results")
    found = [cell for row in rows(results) for cell in row if figure.fullmatch(cell)]
    assert found == list(filter(figure.fullmatch, cells))
    assert len(found) > 100


def test_the_summary_has_counts_misses_and_failures(html):
    missed = {"name": "bulk", "expectations": [SLO[0] | {"measured": 7500, "met": False}]}
    failed = {"name": "rpc", "status": "failed", "error": "the peer left"}
    summary = section(html(r=with_results(missed, failed, {})), "summary")
    counts = ["2 ok", "1 failed", "0 skipped", "0 interrupted", "0 limits met", "1 limits missed"]
    assert items(summary) == [*counts, "limit MISSED: bulk: p99 <= 5.000 µs, at 7.500 µs"]
    assert summary.count('class="bad"') == 2
    assert has_row(summary, "rpc", "failed: the peer left")
    assert any("bulk" in row and "7.500 µs" in row[-1] for row in rows(summary))
    assert "no tables" not in summary


def test_a_search_counts_once_and_has_its_answer_and_planning(html):
    document = json.loads((ROOT / "results/rxe-capacity.json").read_text("utf-8"))
    steps = [r for r in document["results"] if r["scenario"] == "capacity" and not r["capacity"]]
    summary = section(html(r=document), "summary")
    assert steps
    assert items(summary)[0] == f"{len(document['results']) - len(steps)} ok"
    assert any("capacity with p99" in item for item in items(summary))
    assert "What the link carries" in summary


def test_workloads_have_their_verdicts_and_phases(html):
    page = html(r=released("report-v1-workloads"))
    findings = items(section(page, "summary"))
    assert "migrate: converged, with a downtime of 130.9 ms" in findings
    assert any(item.endswith("beats a plain send from 32 KiB") for item in findings)
    assert has_row(section(page, "results"), "migrate", "connect", "10.24 ms")
    assert has_row(section(page, "results"), "final round", "130.9 ms")
    assert any("reregister" in "".join(row) for row in rows(page) if "failover" in row)


def test_a_wide_mesh_names_its_suspects_and_keeps_the_odd_hosts(html):
    document = released("report-v1-mesh")
    hosts = [document["hosts"][0] | {"rank": n, "hostname": f"n{n}"} for n in range(120)]
    hosts[110]["kernel"] = "odd"
    lost = [{"rank": 5, "hostname": "n5", "reason": "it left"}]
    document["mesh"] |= {"lost_ranks": lost, "omitted_results": 7}
    slow = {"rank": 119, "as_client": True, "as_server": False, "median": None}
    document["mesh"]["cases"][0]["slow_hosts"] = [slow]
    page = html(r=document | {"hosts": hosts})
    findings = items(section(page, "summary"))
    assert "lost rank 5 (n5): it left" in findings
    assert "slow host: rank 119 (n119) shm, as the client: failed" in findings
    assert "in no count or table: 7." in page
    facts = section(page, "hosts")
    assert "Hosts left out: 20 of 120" in facts
    assert has_row(facts, "n119") and has_row(facts, "n110", "odd") and not has_row(facts, "n118")
    assert has_row(facts, "device simulated", "yes")


def test_text_stays_text_in_every_section(html):
    warnings = [{"code": HOSTILE, "message": HOSTILE}]
    details = {"phases": [{"name": HOSTILE, "elapsed_ns": 5}]}
    odd = {"name": HOSTILE, "warnings": warnings, "details": details}
    document = with_results(odd, odd | {"status": "failed", "error": HOSTILE + "\x1b"})
    document["hosts"][0]["hostname"] = HOSTILE
    page = html(r=document | {"command": HOSTILE, "suite": HOSTILE})
    assert not re.search("<script|\x1b", page)
    for name in ("summary", "results", "hosts"):
        assert has_row(section(page, name), HOSTILE)
    assert items(section(page, "warnings"))[0].endswith(HOSTILE)


def test_a_huge_report_is_bounded_and_keeps_its_rare_rows(html):
    brief = {"latency": None, "intervals": [], "counters": {}}
    skipped = [brief | {"name": f"case {n}", "status": "skipped"} for n in range(1000)]
    threads = [{"role": "client", "cpu": n, "messages_per_sec": 1} for n in range(20)]
    details = {"threads": threads, "phases": [{"name": "step", "elapsed_ns": 5}] * 600}
    failed = brief | {"name": "rare", "status": "failed", "error": "x" * 10**6}
    page = html(r=with_results(*skipped, failed, {"details": details}))
    for omission in ("Runs left out: 502 of 1002", "Rows left out: 901 of 1001", "Phases left out"):
        assert omission in page
    assert "rows left out beneath it: 4" in page
    assert has_row(section(page, "summary"), "rare") and has_row(section(page, "results"), "rare")
    assert len(page) < 300_000


def test_a_report_that_rdmabench_refuses_keeps_the_plain_page(html):
    page = html(new=with_results({"scenario": "unknown"}), old=with_results({"name": "known"}))
    assert page.count("no tables here") == 1
    assert has_row(section(page, "results"), "known")


def test_a_utf_16_report_has_its_tables(tmp_path, capsys):
    path = tmp_path / "-r.json"
    document = with_results({"name": "größe", "latency": None, "intervals": []})
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-16")
    assert main([str(path), "--out", str(tmp_path)]) == 0
    assert has_row((tmp_path / "report.html").read_text("utf-8"), "größe")
    assert "no tables" not in capsys.readouterr().err
