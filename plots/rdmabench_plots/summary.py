"""The tables at the top of the page: the answers, and what went wrong."""

from collections import Counter
from collections.abc import Sequence

from . import labels, mesh_tables, workload_tables
from .listing import case_cells, report_cell
from .model import Capacity, Miss, Planning, Report, Result
from .table import Table, shown, table

_STATUSES = ("ok", "failed", "skipped", "interrupted")


def counts(results: Sequence[Result]) -> list[tuple[str, int, bool]]:
    """Each a name, a count, and whether it is bad news. A search counts once."""
    found = Counter(result.status for result in results if not result.is_step)
    names = dict.fromkeys([*_STATUSES, *found])
    tiles = [
        (name, found[name], name not in ("ok", "skipped") and found[name] > 0) for name in names
    ]
    met, missed = sum(r.limits_met for r in results), sum(len(r.misses) for r in results)
    if met or missed:
        tiles += [("limits met", met, False), ("limits missed", missed, missed > 0)]
    return tiles[:12]


def tables(reports: Sequence[Report]) -> list[Table]:
    several = len(reports) > 1
    results = [result for report in reports for result in report.results]
    planning = [(report, entry) for report in reports for entry in report.planning]
    return [
        *mesh_tables.tables([report.mesh for report in reports if report.mesh], several),
        *workload_tables.verdicts(reports),
        table(
            "What the link carries",
            planning,
            lambda item: report_cell(item[0].origin, several) | _planning(item[1]),
            figures=["Peak", "Of line rate", "Messages", "Half of peak from", "90% of peak from"],
            note="Each figure is the median of its case's repeats. With an objective, the peak "
            "is the most that met it.",
        ),
        table(
            "Capacity",
            [(result, result.capacity) for result in results if result.capacity],
            lambda item: case_cells(item[0], several, "slo") | _capacity(item[1]),
            figures=["Capacity", "Bandwidth", "Peak with no objective"],
            note="The highest offered load that met the objective, for each search.",
        ),
        table(
            "Missed limits",
            [(result, miss) for result in results for miss in result.misses],
            lambda item: case_cells(item[0], several) | _miss(*item),
            figures=["Repeat", "Measured"],
            group=lambda item: item[0].name,
        ),
        table(
            "Runs that did not succeed",
            [result for result in results if result.status != "ok"],
            lambda r: case_cells(r, several) | {"Status": r.status, "Cause": r.error},
            limit=30,
            group=lambda result: result.status,
        ),
    ]


def _planning(entry: Planning) -> dict[str, str]:
    figures = entry.figures
    at = [shown(figures["size_bytes"], labels.size), shown(figures["depth"], "depth {:.0f}".format)]
    cpu = entry.cpu_seconds_per_gigabyte.items()
    return {
        "Traffic": entry.traffic,
        "Objective": entry.objective or "",
        "Peak": shown(figures["peak_gbits_per_sec"], labels.bandwidth),
        "Of line rate": shown(figures["share_of_line_rate"], "{:.1%}".format),
        "Messages": shown(figures["messages_per_sec"], labels.rate),
        "Reached at": ", ".join(filter(None, at)),
        "Half of peak from": shown(figures["half_peak_size_bytes"], labels.size),
        "90% of peak from": shown(figures["depth_for_90_percent"], "depth {:.0f}".format),
        "CPU seconds per GB": ", ".join(f"{role} {s:.3g}" for role, s in cpu if s is not None),
        "Links needed": shown(figures["links_needed"], "{:.0f}".format),
    }


def _capacity(found: Capacity) -> dict[str, str]:
    return {
        "Objective": labels.limits(found.slo),
        "Capacity": shown(found.max_rate_per_sec, labels.rate) or "no rate met it",
        "Bandwidth": shown(found.max_gbits_per_sec, labels.bandwidth),
        "Peak with no objective": shown(found.peak_per_sec, labels.rate),
    }


def _miss(result: Result, miss: Miss) -> dict[str, str]:
    measured = shown(miss.measured, lambda value: labels.quantity(miss.limit.metric, value))
    return {
        "Repeat": str(result.repeat),
        "Limit": labels.limits([miss.limit]),
        "Measured": measured or "not measured",
    }
