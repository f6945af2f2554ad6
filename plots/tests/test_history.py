"""Many reports: the plot by date, the newest overlaid, and bad files among them."""

import json
import os
from html import unescape

import pytest

from looking import legend, rows, words
from rdmabench_plots import figures, page, style
from rdmabench_plots.charts import by_date
from rdmabench_plots.cli import main
from rdmabench_plots.collection import gather
from rdmabench_plots.selection import select_all
from samples import released, report, result, save


def nights(folder, cases, name="n{:02}.json"):
    """Reports that rdmabench reads, with these bandwidths by case. None is a failure."""
    paths = []
    for night, figures_of_night in enumerate(zip(*cases.values(), strict=True)):
        document = released("report-v1")
        model = next(one for one in document["results"] if one["scenario"] == "bw")
        document["results"] = [
            model
            | {"name": label, "case": n, "gbits_per_sec": gbits and gbits * (1 + night % 3 / 500)}
            | ({} if gbits else {"status": "failed", "error": "it broke"})
            for n, (label, gbits) in enumerate(zip(cases, figures_of_night, strict=True))
        ]
        document["labels"] = {"date": f"2026-03-{night + 1:02}", "commit": f"<b>{night}"}
        paths.append(save(folder / name.format(night), document))
    return paths[::-1]


def dated(given):
    with style.applied():
        return figures.draw(next(by_date.plots(given.history)))


def plain(folder, count):
    documents = [
        report([result()]) | {"started_at": f"2026-03-{n + 1:02}T00:00:00.5Z"} for n in range(count)
    ]
    return [save(folder / f"n{n:02}.json", one) for n, one in enumerate(documents)]


def test_every_report_is_drawn_with_the_steps_and_the_worst_first(tmp_path, binary):
    cases = {
        "flat": [10] * 30,
        "up": [10] * 10 + [12] * 20,
        "slide": [10 * 0.997**n for n in range(30)],
        "down": [10] * 27 + [8] * 3,
        "dead": [10] * 28 + [None] * 2,
    }
    figure = dated(gather(nights(tmp_path, cases)))
    dead, down, slide, up, flat = figure.axes
    assert words(dead) == "failed since n28.json →"
    assert words(down) == "-20.0% (worse) at n27.json →"
    assert words(up) == "← +20.0% (better) at n10.json"
    assert "worse, drifts by -8." in slide.get_title("left")
    assert flat.get_title("left").endswith("steady")
    points, before, after, step = down.lines
    assert [len(line.get_xdata()) for line in (points, before, after)] == [30, 27, 3]
    assert step.get_xdata()[0] == points.get_xdata()[27]
    assert step.get_linestyle() != up.lines[-1].get_linestyle()
    assert {"step for the worse", "step for the better"} <= set(legend(figure))
    assert "Not hardware figures" in words(figure)


def test_the_page_has_the_findings_as_text_and_the_newest_tables(tmp_path, binary):
    paths = nights(tmp_path, {"<i>$\\x$": [10] * 6 + [5] * 4}, "<u>$\\y${}.json")
    (tmp_path / "cut.json").write_text('{"schema": "rdm')
    given = gather([*paths, tmp_path / "cut.json"])
    assert [one.label[-1] for one in given.tabled] == ["9"]
    html = page.render(list(map(page.contents, given.tabled)), [], [], given)
    assert not any(tag in html for tag in ("<i>", "<u>", "<b>6"))
    found = next(row for row in rows(html) if row)
    assert (found[2], found[5]) == ("10", "worse")
    assert "(worse) at <u>$\\y$6.json (2026-03-07 00:00 UTC, commit=<b>6" in found[6]
    assert "cut.json: the report is truncated" in html
    assert "The newest 7 of 10 reports" in html
    with style.applied():
        dated(given).savefig(tmp_path / "p.svg")
    assert "<u>$\\y$6.json" in unescape((tmp_path / "p.svg").read_text("utf-8"))


def test_of_too_many_cases_the_worst_are_drawn(tmp_path, binary):
    cases = {f"c{n}": [10] * 8 for n in range(25)} | {"last": [10] * 4 + [5] * 4}
    sheets = list(by_date.plots(gather(nights(tmp_path, cases)).history))
    assert sheets[0].panels[0].title.startswith("last")
    assert "The worst 24 of 26 cases are drawn." in sheets[0].notes


def test_without_rdmabench_the_newest_are_overlaid(tmp_path):
    given = gather(plain(tmp_path, 30))
    ((bars,), _) = select_all(given)
    assert [label for label, _ in bars.panels[0].lines] == [f"n{n:02}" for n in range(29, 5, -1)]
    assert "The newest 24 of 30 reports are overlaid." in bars.notes
    assert "cannot be run" in given.why_no_history


def test_an_old_rdmabench_and_bad_files_among_many_are_not_fatal(tmp_path, capsys):
    old = tmp_path / "rdmabench"
    old.write_text("#!/bin/sh\necho \"error: unrecognized subcommand '$1'\" >&2; exit 2\n")
    old.chmod(0o755)
    late = save(tmp_path / "late.json", report([result(depth="deep")]))
    paths = [*plain(tmp_path, 3), late, tmp_path / "gone.json"]
    assert main([*map(str, paths), "--out", str(tmp_path)]) == 0
    for text in (capsys.readouterr().err, unescape((tmp_path / "report.html").read_text("utf-8"))):
        assert "no plot by date: rdmabench gave none (error: unrecognized subcommand" in text
        assert "gone.json: cannot be read" in text
        assert "late.json: results[0].params.depth" in text
    assert (tmp_path / "bw-bandwidth-by-case.png").exists()


@pytest.mark.parametrize(("good", "bad"), [(3, 1), (0, 5)])
def test_a_bad_file_among_few_or_no_good_one_exits_2(tmp_path, good, bad):
    paths = [*plain(tmp_path, good), *(tmp_path / f"gone{n}" for n in range(bad))]
    assert main([*map(str, paths), "--out", str(tmp_path)]) == 2


def test_a_pipe_among_many_is_overlaid(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, json.dumps(report([result()])).encode())
    os.close(writer)
    given = gather([*plain(tmp_path, 4), tmp_path / f"/dev/fd/{reader}"])
    os.close(reader)
    assert len(given.overlaid) == 5
    assert "can be read only once" in given.why_no_history
