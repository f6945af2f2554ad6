"""Reports and their results, as the JSON has them. `rdmabench schema` describes the keys."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Any

from . import histogram, settings
from .node import Node, ReportError

SCHEMA_VERSION = 1
# As in rdmabench itself.
LARGEST_BYTES = 2 << 30
_HEAD_BYTES = 64 << 10


def _ports(host: Node) -> str:
    count = len(host.children("devices"))
    return f"{count} ports" if count > 1 else host.child("device").text("name")


def parse_time(text: str) -> datetime | None:
    """A date, or a time that is in UTC unless it says otherwise."""
    # Python 3.10 reads neither a Z nor nanoseconds.
    text = re.sub(r"\.(\d+)", lambda digits: f".{digits[1]:0<6.6}", text.strip().removesuffix("Z"))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)


class Header(Node):
    """What a report says of itself and its hosts."""

    def __init__(self, path: Path, label: str, source: str) -> None:
        super().__init__(_parse(source), f"{path}: ")
        self.label = label
        self.require("hosts", "results")
        self.complete = self.get("complete", bool) is not False
        hosts = self.children("hosts")
        # One end is enough to colour the figures.
        flags = {
            "simulated device": [host.child("device").get("simulated", bool) for host in hosts],
            "software RDMA": [host.child("device").get("software", bool) for host in hosts],
            "emulated processor": [host.get("emulated", bool) for host in hosts],
        }
        self.caveats = [caveat for caveat, found in flags.items() if any(found)]
        self.marked_label = f"{label} ({', '.join(self.caveats)})" if self.caveats else label

    @cached_property
    def measured_on(self) -> str:
        hosts = self.children("hosts")
        mesh = self.child("mesh")
        if mesh or any(host.number("rank") is not None for host in hosts):
            size = f"mesh of {mesh.number('ranks') or len(hosts):,.0f} ranks"
            return ", ".join(filter(None, [size, mesh.text("pattern")]))
        ends = [(host.text("hostname"), _ports(host)) for host in hosts]
        names = [f"{host} ({port})" if host and port else host or port for host, port in ends]
        return " → ".join(dict.fromkeys(filter(None, names)))


class Brief(Header):
    """A report without its results, so that hundreds fit in memory."""

    def __init__(self, path: Path, label: str, source: str) -> None:
        super().__init__(path, label, source)
        self.path = path
        self.file = path.name if label == path.stem else label
        # A pipe cannot be read again.
        self.source = "" if path.is_file() else source
        details = (result.child("details") for result in self.children("results"))
        self.is_imported = any(one.text("imported_from") for one in details)
        # Only for when there is no rdmabench to put the reports in order.
        time = parse_time(self.child("labels").text("date") or self.text("started_at"))
        self.time = time.timestamp() if time else 0.0
        # It is cached, and so outlives the keys that it comes from.
        _ = self.measured_on
        self.raw = {"schema": self.text("schema")}

    def whole(self) -> "Report":
        with _blamed_on(self.path):
            return Report(self.path, self.label, self.source or _text_of(self.path))


class Report(Header):
    def __init__(self, path: Path, label: str, source: str) -> None:
        super().__init__(path, label, source)
        self.source = source
        _check_figures(self)
        if "incidental_params" not in self.raw:
            _upgrade(self)
        self.incidental = set(map(str, self.get("incidental_params", list) or []))
        self.results = [Result(self, entry) for entry in self.children("results")]
        # Beside a case with a background, its lack is a setting that needs a name.
        loaded = {result.name for result in self.results if "background" in result.asked}
        for result in self.results:
            if result.name in loaded:
                result.asked.setdefault("background", "idle")
        # Earlier releases did not say that a list of one was their default.
        if all(result.asked.get("post_list", 1) == 1 for result in self.results):
            for result in self.results:
                result.asked.pop("post_list", None)

    @property
    def warnings(self) -> list[Node]:
        """One of each kind, since a message holds its own run's figures."""
        found = (one for r in self.results if not r.is_step for one in r.children("warnings"))
        return list({warning.text("code"): warning for warning in found}.values())


class Result(Node):
    """One repeat of one case, or one step of a capacity search."""

    def __init__(self, report: Report, entry: Node) -> None:
        super().__init__(entry.raw, entry.where)
        self.require("scenario", "status", "params")
        self.report = report
        self.scenario = self.text("scenario")
        self.name = self.text("name") or self.scenario
        self.status = self.text("status")
        self.case = int(self.number("case") or 0)
        self.latency = self.child("latency")
        self.capacity = self.child("capacity")
        self.sustained = self.child("load").get("sustained", bool) is not False
        self.is_imported = bool(self.child("details").text("imported_from"))
        self.params = settings.flat(self.child("params"))
        unasked = report.incidental | set(map(str, self.get("chosen", list) or []))
        self.asked = {k: v for k, v in self.params.items() if k not in unasked and v is not None}

    @property
    def is_step(self) -> bool:
        """A rate tried on the way to a capacity, which is not a repeat of anything."""
        return self.scenario == "capacity" and not self.capacity and self.status == "ok"

    @property
    def misses(self) -> list[Node]:
        return [one for one in self.children("expectations") if one.get("met", bool) is False]


def labelled_paths(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file once, labelled by its stem, or by its path where stems clash."""
    unique = list({path.absolute(): path for path in paths}.values())
    stems = Counter(path.stem for path in unique)
    return {path: path.stem if stems[path.stem] == 1 else str(path) for path in unique}


def read_reports(paths: Sequence[Path]) -> list[Report]:
    return [_read(path, label) for path, label in labelled_paths(paths).items()]


def read_brief(path: Path, label: str) -> Brief:
    with _blamed_on(path):
        return Brief(path, label, _text_of(path))


def _read(path: Path, label: str) -> Report:
    with _blamed_on(path):
        return Report(path, label, _text_of(path))


def _text_of(path: Path) -> str:
    data = _bytes_of(path)
    # Lenient, so that a file cut inside a character is still diagnosed as truncated.
    return data.decode(json.detect_encoding(data), "replace").strip()


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReportError(f"{path}: cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise ReportError(f"{path}: there is not enough memory to read it") from error
    except RecursionError as error:
        raise ReportError(f"{path}: not an rdmabench report: it is nested too deeply") from error
    except ValueError as error:
        raise ReportError(f"{path}: {error}") from error


def _bytes_of(path: Path) -> bytes:
    """Only the start of a file that is plainly no report, which is enough to refuse it."""
    too_large = ValueError("it is larger than 2 GiB, the limit for a report; is it the right file?")
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > LARGEST_BYTES:
            raise too_large
        parts = [file.read(_HEAD_BYTES)]
        start = parts[0].decode(json.detect_encoding(parts[0]), "replace")
        if "\0" in start:
            raise ValueError("not an rdmabench report: it is not text")
        size = len(parts[0])
        while start.lstrip()[:1] in "{" and parts[-1]:
            parts.append(file.read(1 << 24))
            size += len(parts[-1])
            if size > LARGEST_BYTES:
                raise too_large
    return b"".join(parts)


def _parse(text: str) -> dict[str, Any]:
    if not text:
        raise ValueError("the file is empty")
    if not text.startswith("{"):
        raise ValueError("not an rdmabench report (write one with rdmabench's --json FILE)")
    try:
        document: dict[str, Any] = json.loads(text)
    except json.JSONDecodeError as error:
        # A cut leaves an open string, or at most part of one token after the error.
        cut = error.msg.startswith("Unterminated") or not re.search(r"[\s,}\]]", text[error.pos :])
        if cut and error.msg != "Extra data":
            raise ValueError(f"the report is truncated at line {error.lineno}") from error
        raise ValueError(f"not valid JSON: {error}") from error

    schema = re.fullmatch(r"rdmabench/([1-9]\d*)", str(document.get("schema")))
    if schema is None:
        raise ValueError(f'not an rdmabench report: "schema" is not "rdmabench/{SCHEMA_VERSION}"')
    if int(schema[1]) > SCHEMA_VERSION:
        raise ValueError(
            f"schema {schema[0]} is newer than rdmabench/{SCHEMA_VERSION}, which this version "
            "reads; update rdmabench-plots"
        )
    return document


def _upgrade(report: Node) -> None:
    """Add what the first release's reports leave unsaid. Those never change, so nor does this."""
    lengths = ["iters", "duration_ns", "warmup_iters", "warmup_ns"]
    report.raw["incidental_params"] = ["keep_samples", "cpus", "server_cpus", "seed", *lengths]
    for result in report.children("results"):
        if result.text("scenario") == "capacity":
            result.raw["chosen"] = [*(result.get("chosen", list) or []), "rate_per_sec"]


def _check_figures(node: Node) -> None:
    """Find damage even where no picture looks. A figure is known by the unit in its key."""
    for key, value in node.raw.items():
        if isinstance(value, dict):
            _check_figures(node.child(key))
        elif isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
            for entry in node.children(key):
                _check_figures(entry)
        elif key.endswith(("_ns", "_bytes", "_per_sec")) and not isinstance(value, list):
            node.number(key)
        elif key == "histogram" and value:
            histogram.check(node)
