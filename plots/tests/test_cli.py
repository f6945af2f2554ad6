import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rdmabench_plots.cli import main
from samples import ROOT, report, result, save


def run(tmp_path, results):
    return main([str(save(tmp_path / "r.json", report(results))), "--out", str(tmp_path / "out")])


def svg_text(file):
    return " ".join(ElementTree.parse(file).getroot().itertext())


def test_the_script_writes_both_formats_and_the_page(tmp_path):
    results = [result(size_bytes=size) for size in (0, 64)]
    script, path = Path(__file__).parents[1] / "plot.py", save(tmp_path / "r.json", report(results))
    command = [sys.executable, script, path, "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    names = [f"bw-{c}-by-size.{k}" for c in ("bandwidth", "message-rate") for k in ("png", "svg")]
    assert done.stdout.split() == [f"out/{name}" for name in [*names, "report.html"]]
    assert (tmp_path / "out" / names[0]).read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "out/report.html").read_text("utf-8").count('src="data:image/') == 2


@pytest.mark.parametrize("kind", ["html", "png", "svg"])
def test_only_its_own_files_are_replaced(tmp_path, capsys, kind):
    name = "report.html" if kind == "html" else f"bw-bandwidth-by-size.{kind}"

    results = [result(size_bytes=size) for size in (0, 64)]
    assert run(tmp_path, results) == 0
    assert run(tmp_path, results) == 0
    (tmp_path / "out" / name).write_text("mine")
    assert run(tmp_path, results) != 0
    assert f"would replace {name}" in capsys.readouterr().err
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_a_report_fresh_from_the_binary_is_plotted(tmp_path, binary):
    options = "load read:4K:3+write:64:1 --local -d shm --rate 1k,2k -D 30ms --json r.json"
    subprocess.run([binary, *options.split()], cwd=tmp_path, capture_output=True, check=True)
    assert main([str(tmp_path / "r.json"), "--out", str(tmp_path)]) == 0
    text = svg_text(tmp_path / "load-latency-by-offered-load.svg")
    assert all(part in text for part in ("simulated device", "read 4 KiB", "due to completion"))


RELEASED = {
    "tests/fixtures/report-v1.json": [
        "bw-bandwidth-by-size",
        "bw-latency-by-percentile",
        "bw-message-rate-by-size",
        "bw-p99-latency-by-size",
        "bw-throughput-through-time",
    ],
    "tests/fixtures/report-v1-mesh.json": ["mesh-lat-send-p50-latency-by-pair-8-b"],
    "tests/fixtures/report-v1-workloads.json": [
        "copy-phases",
        "copy-throughput-through-time",
        "failover-latency-by-percentile",
        "failover-p50-latency-by-case",
        "failover-phases",
        "getput-bandwidth-by-size",
        "getput-latency-by-percentile",
        "getput-p50-latency-by-size",
        "getput-p99-latency-by-size",
        "getput-phases",
        "getput-rendezvous-against-plain-send-by-size",
        "migrate-phases",
        "quorum-latency-by-percentile",
        "quorum-phases",
        "quorum-throughput-through-time",
    ],
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_report_is_drawn_without_rdmabench(tmp_path, name):
    assert main([str(ROOT / name), "--out", str(tmp_path)]) == 0
    assert sorted(file.stem for file in tmp_path.glob("*.png")) == RELEASED[name]
    html = (tmp_path / "report.html").read_text("utf-8")
    assert html.count("<img") == len(RELEASED[name])
    assert "no tables here" in html


def test_case_names_stay_text(tmp_path):
    names = ["<script>a|b", "=$x$ $\\bad$", "../../up", "up", "日本\x01", "long" * 100]
    assert run(tmp_path, [result(name=name, depth=d) for name in names for d in (1, 2)]) == 0
    files = list(tmp_path.rglob("*.svg"))
    assert {file.parent for file in files} == {tmp_path / "out"}
    stems = {file.stem.replace("-bandwidth-by-depth", "") for file in files}
    assert stems == {
        "bw-script-a-b",
        "bw-x-bad",
        "bw-up",
        "bw-up_2",
        "bw-日本",
        f"bw-{names[5][:22]}",
    }
    text = "".join(map(svg_text, files))
    assert all(name in text for name in [*names[:3], "日本"])


def test_a_missing_report_exits_2(tmp_path, capsys):
    assert main([str(tmp_path / "gone.json"), "--out", str(tmp_path / "out")]) == 2
    assert "gone.json: cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize("status", ["failed", "interrupted"])
def test_broken_runs_are_not_drawn_and_the_page_is_still_written(tmp_path, capsys, status):
    assert run(tmp_path, [result(status=status, depth=depth) for depth in (1, 2)]) == 0
    assert f"not plotted: 2 {status}" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["report.html"]


def test_an_unusable_folder_exits_1(tmp_path, capsys):
    (tmp_path / "out").touch()
    assert run(tmp_path, [result()]) == 1
    assert "cannot write plots to" in capsys.readouterr().err


def plot_in_shell(tmp_path, preamble, report_path):
    script = Path(__file__).parents[1] / "plot.py"
    command = f"{preamble} {sys.executable} {script} {report_path} --out out"
    return subprocess.run(["/bin/bash", "-c", command], cwd=tmp_path, capture_output=True)


def test_an_accented_name_is_drawn_in_an_ascii_locale(tmp_path):
    save(tmp_path / "r.json", report([result(name=n, depth=d) for n in "éø" for d in (1, 2)]))
    done = plot_in_shell(tmp_path, "LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0", "r.json")
    assert done.returncode == 0, done.stderr
    assert "é" in "".join(map(svg_text, tmp_path.glob("out/*.svg")))


@pytest.mark.parametrize(("name", "cause"), [("/dev/zero", b"not text"), ("big", b"2 GiB")])
def test_a_huge_file_is_refused_under_a_cap_on_memory_and_time(tmp_path, name, cause):
    with (tmp_path / "big").open("wb") as file:
        file.truncate((2 << 30) + 1)
    done = plot_in_shell(tmp_path, "ulimit -v 2000000 -t 10; OPENBLAS_NUM_THREADS=1", name)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
