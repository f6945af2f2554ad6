"""The tables of the application workloads: their verdicts, and their phases."""

from collections.abc import Sequence

from . import labels
from .listing import MAX_RESULT_ROWS, case_cells, report_cell
from .model import Phase, Report, Result
from .table import Table, shown, table

_PERCENTILES = ("p50", "p99", "max")


def verdicts(reports: Sequence[Report]) -> list[Table]:
    several = len(reports) > 1
    results = [result for report in reports for result in report.results]
    return [
        table(
            "Migration downtime",
            [result for result in results if result.downtime_ns is not None],
            lambda r: case_cells(r, several, "max_downtime_ns") | _repeat(r) | _downtime(r),
            figures=["Repeat", "Downtime", "Allowed"],
            note="Downtime is the final round. A migration has converged if that was allowed.",
            group=lambda result: result.converged,
        ),
        table(
            "Lost replicas",
            [result for result in results if result.lost_replicas],
            lambda r: (
                case_cells(r, several)
                | _repeat(r)
                | {"Lost": ", ".join(f"replica {number}" for number in r.lost_replicas)}
            ),
            figures=["Repeat"],
        ),
        table(
            "Break-even of the rendezvous",
            [(report.origin, *entry) for report in reports for entry in report.break_even],
            lambda item: (
                report_cell(item[0], several)
                | {
                    "Case": item[1],
                    "Beats plain sends from": shown(item[2], labels.size)
                    or "lost at the largest size",
                }
            ),
            note="The rendezvous won most runs of this size, and of every larger one measured.",
        ),
    ]


def phase_table(reports: Sequence[Report]) -> Table:
    results = [result for report in reports for result in report.results]
    return table(
        "Phases of workloads",
        [(result, phase) for result in results for phase in result.phases],
        lambda item: case_cells(item[0], len(reports) > 1) | _repeat(item[0]) | _phase(item[1]),
        figures=["Repeat", "Time", "Pages", "Bandwidth", *_PERCENTILES],
        note="A phase that happens once has a time. One that comes round has percentiles.",
        limit=MAX_RESULT_ROWS,
        group=lambda item: (item[0].origin, item[0].scenario),
    )


def _repeat(result: Result) -> dict[str, str]:
    return {"Repeat": str(result.repeat)}


def _downtime(result: Result) -> dict[str, str]:
    allowed = result.params.get("max_downtime_ns")
    return {
        "Downtime": shown(result.downtime_ns, labels.duration),
        "Allowed": labels.duration(allowed) if isinstance(allowed, int | float) else "",
        "Converged": {True: "yes", False: "no", None: ""}[result.converged],
    }


def _phase(phase: Phase) -> dict[str, str]:
    figures = phase.latency.figures if phase.latency else {}
    return {
        "Phase": phase.name,
        "Time": shown(phase.elapsed_ns, labels.duration),
        "Pages": shown(phase.pages, "{:,.0f}".format),
        "Bandwidth": shown(phase.gbits_per_sec, labels.bandwidth),
        **{name: shown(figures.get(name), labels.duration) for name in _PERCENTILES},
    }
