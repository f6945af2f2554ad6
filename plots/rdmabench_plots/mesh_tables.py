"""What the summary says of a mesh: who is slow or lost, and how fairly flows shared."""

from collections.abc import Sequence

from . import labels
from .listing import report_cell
from .model import Mesh, MeshCase, SlowHost, SlowLink
from .table import Table, shown, table

_FIGURES = ("Median", "Figure", "Typical", "Fairness", "Total", "Failed flows", "Ranks")


def tables(meshes: Sequence[Mesh], several: bool) -> list[Table]:
    cases = [(mesh, case) for mesh in meshes for case in mesh.cases]

    def named(mesh: Mesh, case: MeshCase) -> dict[str, str]:
        return report_cell(mesh.origin, several) | {"Case": f"{case.name}, {case.settings}"}

    omitted = sum(mesh.omitted_results for mesh in meshes)
    return [
        table(
            "Slow hosts",
            [(mesh, case, host) for mesh, case in cases for host in case.slow_hosts],
            lambda item: named(*item[:2]) | _host(*item),
            figures=_FIGURES,
            note="The median is that of the host's slow flows.",
            group=lambda item: item[1],
        ),
        table(
            "Slow links",
            [(mesh, case, link) for mesh, case in cases for link in case.slow_links],
            lambda item: named(*item[:2]) | _link(*item),
            figures=_FIGURES,
            note="Slow or failed flows that no slow host explains, the worst first.",
            group=lambda item: item[1],
        ),
        table(
            "Lost ranks",
            [(mesh, rank) for mesh in meshes for rank in mesh.lost],
            lambda item: (
                report_cell(item[0].origin, several)
                | {"Host": item[0].member(item[1]), "Cause": item[0].lost[item[1]]}
            ),
            group=lambda item: item[0].origin,
        ),
        table(
            "The mesh",
            cases,
            lambda item: named(*item) | _overview(*item),
            figures=_FIGURES,
            note="A quarter of the flows are better than the typical one."
            + " Fairness is 1 when flows that ran at once had equal rates, and 1/N when one took "
            "all."
            * any(case.fairness is not None for _, case in cases)
            + f" Runs that are only in the matrices, and in no count or table: {omitted:,}."
            * (omitted > 0),
        ),
    ]


def _figure(case: MeshCase, value: float | None) -> str:
    figure = shown(value, lambda found: labels.quantity(case.metric, found))
    is_latency = figure and case.metric in labels.LATENCY_METRICS
    return f"{labels.metric(case.metric)} {figure}" if is_latency else figure


def _host(mesh: Mesh, case: MeshCase, host: SlowHost) -> dict[str, str]:
    sides = {"client": host.as_client, "server": host.as_server}
    return {
        "Host": mesh.member(host.rank),
        "Slow as": " and ".join(side for side, is_slow in sides.items() if is_slow),
        "Median": _figure(case, host.median) or "failed",
        "Typical": _figure(case, case.typical),
    }


def _link(mesh: Mesh, case: MeshCase, link: SlowLink) -> dict[str, str]:
    return {
        "Client": mesh.member(link.client),
        "Server": mesh.member(link.server),
        "Figure": _figure(case, link.figure) or "failed",
        "Typical": _figure(case, case.typical),
    }


def _overview(mesh: Mesh, case: MeshCase) -> dict[str, str]:
    counts = {"slow hosts": len(case.slow_hosts), "slow links": len(case.slow_links)}
    found = ", ".join(f"{name}: {count:,}" for name, count in counts.items() if count)
    return {
        "Pattern": mesh.pattern,
        "Ranks": f"{mesh.ranks:,}",
        "Fairness": shown(case.fairness, "{:.3f}".format),
        "Total": shown(case.total_gbits_per_sec, labels.bandwidth),
        "Typical": _figure(case, case.typical),
        "Failed flows": f"{case.failed_flows:,}",
        "Finding": found or ("no figures" if case.typical is None else "nothing slow"),
    }
