"""Reading report files."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from .fields import Fields
from .mesh import read_mesh
from .model import Object, Origin, Planning, Report, ReportError
from .results import read_result

SCHEMA_VERSION = 1

_FACTS = ("suite", "command", "started_at", "tool_version")
_PLANNING_FIGURES = (
    "peak_gbits_per_sec",
    "messages_per_sec",
    "size_bytes",
    "depth",
    "share_of_line_rate",
    "half_peak_size_bytes",
    "depth_for_90_percent",
    "links_needed",
)


def read_reports(paths: Sequence[Path]) -> list[Report]:
    """Read each file once, labelled by its stem, or by its path where stems clash."""
    unique = list({path.absolute(): path for path in paths}.values())
    stems = Counter(path.stem for path in unique)
    return [_read(path, path.stem if stems[path.stem] == 1 else str(path)) for path in unique]


def _read(path: Path, label: str) -> Report:
    try:
        document = Fields(_parse(path.read_bytes()))
        document.required("hosts", list)
        document.required("results", list)
        origin = _origin(document, label)
        results = [read_result(one, origin, str(path)) for one in document.children("results")]
        return Report(
            origin=origin,
            facts={key: document.text(key) for key in _FACTS},
            hosts=[host.raw for host in document.children("hosts")],
            planning=[_planning(entry) for entry in document.children("planning")],
            results=results,
            break_even=[
                (one.text("case"), one.number("size_bytes"))
                for one in document.children("break_even")
            ],
            mesh=read_mesh(document, origin, results),
        )
    except OSError as error:
        raise ReportError(f"{path}: cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise ReportError(f"{path}: {error}") from error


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


def _origin(document: Fields, label: str) -> Origin:
    hosts = document.children("hosts")
    devices = [host.child("device") for host in hosts]
    # One end is enough to colour the figures.
    flags = {
        "simulated device": [device.optional("simulated", bool) for device in devices],
        "software RDMA": [device.optional("software", bool) for device in devices],
        "emulated processor": [host.optional("emulated", bool) for host in hosts],
    }
    ends = [(h.text("hostname"), d.text("name")) for h, d in zip(hosts, devices, strict=True)]
    names = [f"{host} ({device})" if host and device else host or device for host, device in ends]
    if any(host.number("rank") is not None for host in hosts) or document.child("mesh").raw:
        mesh = document.child("mesh")
        ranks, pattern = mesh.number("ranks") or len(hosts), mesh.text("pattern")
        names = [f"mesh of {ranks:,.0f} ranks" + f", {pattern}" * bool(pattern)]
    return Origin(
        label=label,
        hosts=" → ".join(dict.fromkeys(filter(None, names))),
        caveats=tuple(caveat for caveat, found in flags.items() if any(found)),
        complete=document.optional("complete", bool) is not False,
    )


def _planning(entry: Fields) -> Planning:
    cpu = entry.child("cpu_seconds_per_gigabyte")
    return Planning(
        traffic=entry.text("traffic"),
        objective=entry.optional("objective", str),
        figures={key: entry.number(key) for key in _PLANNING_FIGURES},
        cpu_seconds_per_gigabyte={role: cpu.number(role) for role in cpu.raw},
    )
