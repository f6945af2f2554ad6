import json

import pytest

from rdmabench_plots import histogram
from rdmabench_plots.node import ReportError
from rdmabench_plots.report import read_reports
from samples import latency, report, result

TEXT = json.dumps(
    report([result(name="größe", gbits=12.5, latency=latency({1500: 3}))]),
    indent=1,
    ensure_ascii=False,
)


def read(tmp_path, data):
    path = tmp_path / "r.json"
    path.write_bytes(data)
    return read_reports([path])[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_read_the_same(tmp_path, encoding, newline):
    (found,) = read(tmp_path, TEXT.replace("\n", newline).encode(encoding)).results
    assert (found.name, found.number("gbits_per_sec")) == ("größe", 12.5)
    assert histogram.merge([found.latency]) == {1500: 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_report_cut_anywhere_is_called_truncated(tmp_path, encoding):
    data = TEXT.encode(encoding)
    for length in range(4, len(data)):
        with pytest.raises(ReportError, match=r"r\.json: the report is truncated"):
            read(tmp_path, data[:length])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("size,gbits\n8,1\n", "not an rdmabench report"),
        ('{"name": "other"}', "not an rdmabench report"),
        ('{"schema": "rdmabench/2"}', "rdmabench/2 is newer"),
        (TEXT + TEXT, "not valid JSON"),
        (TEXT.replace('"results"', '"x"'), "results is missing"),
        (TEXT.replace("12.5", '"fast"'), r"results\[0\].gbits_per_sec should be a number"),
        (TEXT.replace("12.5", "NaN"), "should be a number"),
        (TEXT.replace("HIST", "XXXX"), r"results\[0\].latency.histogram is not"),
        (TEXT.replace("4096", '"4K"'), r"results\[0\].params.size_bytes should be a number"),
        (TEXT.replace('"status"', '"x"'), r"results\[0\].status is missing"),
        (TEXT.replace('"results": [', '"results": [1,'), "results should be a list of objects"),
        ('{"a":' * 100_000, "nested too deeply"),
        (TEXT.replace("{", '{"planning": [{"size_bytes": -1}],', 1), r"planning\[0\].size_bytes"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    with pytest.raises(ReportError, match=rf"r\.json: .*{message}"):
        read(tmp_path, text.encode())
