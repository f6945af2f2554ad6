import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from rdmabench_plots.cli import main
from samples import latency, report, result, save


def run(tmp_path, results):
    return main([str(save(tmp_path / "r.json", report(results))), "--out", str(tmp_path / "out")])


def test_the_script_writes_each_chart_in_both_formats(tmp_path):
    results = [result(size_bytes=size, latency=latency({900: 5})) for size in (0, 64)]
    script, path = Path(__file__).parents[1] / "plot.py", save(tmp_path / "r.json", report(results))
    command = [sys.executable, script, path, "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    charts = ("bandwidth", "message-rate", "latency")
    assert done.stdout.split() == [f"out/bw-{c}.{kind}" for c in charts for kind in ("png", "svg")]
    assert (tmp_path / "out/bw-latency.png").read_bytes().startswith(b"\x89PNG")


def test_case_names_stay_text(tmp_path):
    names = ["<script>a|b", "=$x$ $\\bad$", "../../up", "up", "日本\x01", "long" * 100]
    assert run(tmp_path, [result("lat", name=n, latency=latency({900: 5})) for n in names]) == 0
    files = list(tmp_path.rglob("*.svg"))
    assert [file.parent for file in files] == [tmp_path / "out"] * len(names)
    text = "".join(part for file in files for part in ElementTree.parse(file).getroot().itertext())
    assert all(name in text for name in [*names[:3], "日本"])


def test_a_missing_report_exits_2(tmp_path, capsys):
    assert main([str(tmp_path / "gone.json"), "--out", str(tmp_path / "out")]) == 2
    assert "gone.json: cannot be read" in capsys.readouterr().err


def test_nothing_to_plot_exits_2(tmp_path, capsys):
    assert run(tmp_path, [result(status="failed")]) == 2
    assert "r.json: results left out: 1 failed" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_an_unusable_folder_exits_1(tmp_path, capsys):
    (tmp_path / "out").touch()
    assert run(tmp_path, [result()]) == 1
    assert "cannot write plots to" in capsys.readouterr().err
