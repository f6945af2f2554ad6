"""The tables below the plots: results, warnings and hosts."""

from collections.abc import Sequence

from . import labels
from .model import Object, Origin, Part, Report, Result
from .series import case_name, group_by, settings
from .settings import notable
from .table import Table, shown, table

MAX_RESULT_ROWS = 500

_PERCENTILES = ("mean", "p50", "p99", "p999", "max")
_FIGURES = ("Repeat", "Offered", "Bandwidth", "Messages", "Runs", *map(labels.metric, _PERCENTILES))
_HOST_FACTS = {
    "cpu_model": "processor",
    "locked_memory_bytes": "locked memory limit",
    "clock read_cost_ns": "clock reading (ns)",
    "device link_gbits": "device line rate (Gbit/s)",
}
_MAX_HOST_COLUMNS = 8
_RANK_FACTS = (
    "device name",
    "device firmware",
    "device link_gbits",
    "device mtu_bytes",
    "kernel",
    "cpu_model",
    "governor",
)
_CAPITALS = {"gid", "lid", "mtu", "numa"}


def report_cell(origin: Origin, several: bool) -> dict[str, str]:
    return {"Report": origin.marked_label if several else ""}


def case_cells(result: Result, several: bool, *elsewhere: str) -> dict[str, str]:
    """What names a result, less the settings that have a column `elsewhere`."""
    asked = {key: value for key, value in settings(result).items() if key not in elsewhere}
    if result.name != result.scenario and not case_name(result):
        asked.pop("op", None)
    named = result.name.split(" ")[0] == result.scenario
    case = result.name if named else f"{result.name} ({result.scenario})"
    client, server = map(str, result.ends or ("", ""))
    cells = {"Case": case, "Client": client, "Server": server, "Settings": notable(asked)}
    return report_cell(result.origin, several) | cells


def result_tables(reports: Sequence[Report]) -> list[Table]:
    several = len(reports) > 1
    results = [result for report in reports for result in report.results]
    repeated = any(result.repeat > 1 for result in results)
    return [
        table(
            "Every run",
            results,
            lambda result: _result(result, several, repeated),
            figures=_FIGURES,
            note="A dash is a figure that was not measured. Automatic settings are omitted.",
            limit=MAX_RESULT_ROWS,
            group=lambda r: (r.origin, r.scenario, r.status, bool(r.misses), r.is_step),
        ),
        table(
            "Parts of mixes",
            [(r, part) for r in results if r.load and not r.is_step for part in r.load.parts],
            lambda item: (
                case_cells(item[0], several, "op") | {"Part": item[1].label} | _flow(item[1])
            ),
            figures=_FIGURES,
        ),
    ]


def warning_table(reports: Sequence[Report]) -> Table:
    found = [(r, *warning) for report in reports for r in report.results for warning in r.warnings]
    # Messages hold each run's own figures, so one stands for its code.
    groups = group_by(found, lambda item: (item[0].origin, item[1]))
    return table(
        "",
        list(groups.values()),
        lambda items: (
            report_cell(items[0][0].origin, len(reports) > 1)
            | {
                "Code": items[0][1],
                "Runs": f"{len({result for result, _, _ in items}):,}",
                "Cases": ", ".join(dict.fromkeys(result.name for result, _, _ in items)),
                "First message": items[0][2],
            }
        ),
        figures=_FIGURES,
    )


def host_table(report: Report) -> Table:
    if any(host.get("rank") is not None for host in report.hosts):
        return _rank_table(report)
    # A quorum has several servers.
    roles = group_by(report.hosts[:_MAX_HOST_COLUMNS], lambda host: str(host.get("role", "host")))
    hosts = {
        f"{role} {number}" if len(found) > 1 else role: _flat(host)
        for role, found in roles.items()
        for number, host in enumerate(found, start=1)
    }
    keys = dict.fromkeys(key for host in hosts.values() for key in host if key != "role")
    return table(
        "",
        list(keys),
        lambda key: (
            {"Fact": _fact_name(key)}
            | {role.capitalize(): host.get(key, "") for role, host in hosts.items()}
        ),
        note=f"The first {_MAX_HOST_COLUMNS} of {len(report.hosts):,} hosts."
        * (len(report.hosts) > _MAX_HOST_COLUMNS),
    )


def _rank_table(report: Report) -> Table:
    """A row for each host. Of too many, the slow and the unusual keep theirs."""
    cases = report.mesh.cases if report.mesh else []
    slow = {str(host.rank) for case in cases for host in case.slow_hosts}
    keys = ("rank", "hostname", *_RANK_FACTS)
    names = {key: (name := _fact_name(key))[0].upper() + name[1:] for key in keys}
    return table(
        "",
        [_flat(host) for host in report.hosts],
        lambda host: {name: host.get(key, "") for key, name in names.items()},
        group=lambda host: (host.get("rank") in slow, *map(host.get, _RANK_FACTS)),
    )


def _result(result: Result, several: bool, repeated: bool) -> dict[str, str]:
    remarks = [
        "" if result.status == "ok" else result.status,
        "search step" if result.is_step else "",
        "end of search" if result.capacity else "",
        "" if result.sustained else "not sustained",
        "limit missed" if result.misses else "",
        {True: "verified", False: "wrong bytes", None: ""}[result.verified],
        f"{result.lost_messages:,.0f} lost" if result.lost_messages else "",
        *dict.fromkeys(code for code, _ in result.warnings),
    ]
    offered = result.load.offered_per_sec if result.load else None
    return (
        case_cells(result, several, "rate_per_sec" if offered else "")
        | {"Repeat": str(result.repeat) if repeated else "", "Offered": shown(offered, labels.rate)}
        | _flow(result)
        | {"Remarks": ", ".join(filter(None, remarks))}
    )


def _flow(flow: Result | Part) -> dict[str, str]:
    figures = flow.latency.figures if flow.latency else {}
    return {
        "Bandwidth": shown(flow.gbits_per_sec, labels.bandwidth),
        "Messages": shown(flow.messages_per_sec, labels.rate),
        **{labels.metric(m): shown(figures.get(m), labels.duration) for m in _PERCENTILES},
        "Latency is": labels.setting(
            "definition", flow.latency.definition if flow.latency else None
        ),
    }


def _flat(host: Object) -> dict[str, str]:
    """Every fact that the report has, known to this version or not."""
    facts: Object = {}
    for key, value in host.items():
        inner = value if isinstance(value, dict) else {"": value}
        facts |= {f"{key} {name}".strip(): fact for name, fact in inner.items()}
    return {key: _fact(key, value) for key, value in facts.items() if value is not None}


def _fact(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and key.endswith("_bytes") and 0 <= value <= 2**64:
        return labels.size(value)
    return labels.number(value) if isinstance(value, float) else str(value)


def _fact_name(key: str) -> str:
    words = _HOST_FACTS.get(key, key.removesuffix("_bytes")).replace("_", " ").split()
    return " ".join(word.upper() if word in _CAPITALS else word for word in words)
