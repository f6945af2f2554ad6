"""Reading report files into checked, typed results."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from . import histogram
from .histogram import Histogram

SCHEMA_VERSION = 1

T = TypeVar("T")
Value = str | int | float | bool | None
Object = dict[str, Any]

_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


class ReportError(Exception):
    """A file cannot be used as a report. The message names it and says why."""


@dataclass(frozen=True)
class Origin:
    """The report that a result came from."""

    label: str
    hosts: str
    # Why its figures are not those of real hardware.
    caveats: tuple[str, ...]
    complete: bool


@dataclass(frozen=True)
class Latency:
    definition: str
    histogram: Histogram


@dataclass(frozen=True)
class Result:
    """One successful repeat of one case."""

    origin: Origin
    name: str
    scenario: str
    params: Mapping[str, Value]
    chosen: frozenset[str]
    gbits_per_sec: float | None
    messages_per_sec: float | None
    latency: Latency | None


@dataclass(frozen=True)
class Report:
    path: Path
    results: list[Result]
    # How many results had each status other than "ok".
    left_out: Mapping[str, int]


def read_reports(paths: Sequence[Path]) -> list[Report]:
    """Read each file once, labelled by its stem, or by its path where stems clash."""
    unique = list({path.absolute(): path for path in paths}.values())
    stems = Counter(path.stem for path in unique)
    return [_read(path, path.stem if stems[path.stem] == 1 else str(path)) for path in unique]


def _read(path: Path, label: str) -> Report:
    try:
        document = _parse(path.read_bytes())
        origin = _origin(document, label)
        results = []
        left_out: Counter[str] = Counter()
        for where, entry in _objects(document, "results"):
            status = _required(entry, "status", str, where)
            if status == "ok":
                results.append(_result(entry, origin, where))
            else:
                left_out[status] += 1
    except OSError as error:
        raise ReportError(f"{path}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise ReportError(f"{path}: {error}") from error
    return Report(path, results, left_out)


def _parse(data: bytes) -> Object:
    # Lenient, so that a file cut inside a character is still diagnosed as truncated.
    text = data.decode(json.detect_encoding(data), errors="replace").strip()
    if not text:
        raise ValueError("the file is empty")
    if not text.startswith("{"):
        raise ValueError("not an rdmabench report (write one with rdmabench's --json FILE)")
    try:
        document: Object = json.loads(text)
    except RecursionError as error:
        raise ValueError("not an rdmabench report: it is nested too deeply") from error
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


def _origin(document: Object, label: str) -> Origin:
    hosts = []
    flags: dict[str, bool] = {}
    for where, host in _objects(document, "hosts"):
        device = _optional(host, "device", dict, where) or {}
        for caveat, flag in (
            ("simulated", _optional(device, "simulated", bool, f"{where}.device")),
            ("Soft-RoCE", _optional(device, "software", bool, f"{where}.device")),
            ("emulated", _optional(host, "emulated", bool, where)),
        ):
            flags[caveat] = flags.get(caveat, False) or bool(flag)
        hostname = _optional(host, "hostname", str, where)
        name = _optional(device, "name", str, f"{where}.device")
        hosts.append(f"{hostname} ({name})" if hostname and name else hostname or name)
    return Origin(
        label=label,
        hosts=" → ".join(dict.fromkeys(filter(None, hosts))),
        caveats=tuple(caveat for caveat, flag in flags.items() if flag),
        complete=_optional(document, "complete", bool, "report") is not False,
    )


def _result(entry: Object, origin: Origin, where: str) -> Result:
    params = _required(entry, "params", dict, where)
    _number(params, "size_bytes", f"{where}.params")
    return Result(
        origin=origin,
        name=_optional(entry, "name", str, where) or "",
        scenario=_required(entry, "scenario", str, where),
        params={
            key: json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
            for key, value in params.items()
        },
        chosen=frozenset(map(str, _optional(entry, "chosen", list, where) or [])),
        gbits_per_sec=_number(entry, "gbits_per_sec", where),
        messages_per_sec=_number(entry, "messages_per_sec", where),
        latency=_latency(_optional(entry, "latency", dict, where) or {}, f"{where}.latency"),
    )


def _latency(entry: Object, where: str) -> Latency | None:
    encoded = _optional(entry, "histogram", str, where)
    if encoded is None:
        return None
    try:
        samples = histogram.decode(encoded)
    except ValueError as error:
        raise ValueError(f"{where}.histogram is {error}") from error
    return Latency(_required(entry, "definition", str, where), samples) if samples else None


def _objects(document: Object, key: str) -> list[tuple[str, Object]]:
    """A top-level list's entries, each with its place for use in messages."""
    entries = _required(document, key, list, "report")
    placed = [(f"{key}[{index}]", entry) for index, entry in enumerate(entries)]
    for where, entry in placed:
        if not isinstance(entry, dict):
            raise ValueError(f"{where} should be an object")
    return placed


def _optional(entry: Object, key: str, kind: type[T], where: str) -> T | None:
    value = entry.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise ValueError(f"{where}.{key} should be {_KINDS[kind]}, not {value!r:.40}")


def _required(entry: Object, key: str, kind: type[T], where: str) -> T:
    value = _optional(entry, key, kind, where)
    if value is None:
        raise ValueError(f"{where}.{key} is missing")
    return value


def _number(entry: Object, key: str, where: str) -> float | None:
    value = entry.get(key)
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 <= value < 2**64:
        raise ValueError(f"{where}.{key} should be a number, 0 or more, not {value!r:.40}")
    return float(value)
