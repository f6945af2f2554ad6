"""Reading the `mesh` of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from . import labels
from .fields import Fields
from .model import Matrix, Member, Mesh, MeshCase, Origin, Result, SlowHost, SlowLink
from .series import Series, settings, varying


def read_mesh(document: Fields, origin: Origin, results: Sequence[Result]) -> Mesh | None:
    entry = document.child("mesh")
    if not entry.raw:
        return None
    ranks = entry.whole("ranks")
    lost = entry.children("lost_ranks")
    hosts = [host for host in document.children("hosts") if host.number("rank") is not None]
    names = {one.whole("rank"): one.text("hostname") for one in [*lost, *hosts]}
    definitions = {one.case: one.latency.definition for one in results if one.latency}
    cases = [_case(one, ranks, definitions) for one in entry.children("cases")]
    return Mesh(
        origin=origin,
        pattern=entry.text("pattern"),
        ranks=ranks,
        omitted_results=int(entry.number("omitted_results") or 0),
        members={rank: Member(rank, name) for rank, name in names.items()},
        lost={_rank(one, "rank", ranks): one.text("reason") for one in lost},
        cases=_told_apart(cases, results),
    )


def _case(entry: Fields, ranks: int, definitions: Mapping[int, str]) -> MeshCase:
    return MeshCase(
        number=entry.whole("case"),
        name=entry.text("name"),
        settings=labels.size(entry.whole("size_bytes")),
        metric=entry.required("metric", str),
        definition=definitions.get(entry.whole("case"), ""),
        matrix=_matrix(entry, ranks),
        typical=entry.number("typical"),
        failed_flows=int(entry.number("failed_flows") or 0),
        slow_hosts=[
            SlowHost(
                _rank(one, "rank", ranks),
                one.required("as_client", bool),
                one.required("as_server", bool),
                one.number("median"),
            )
            for one in entry.children("slow_hosts")
        ],
        slow_links=[
            SlowLink(_rank(one, "client", ranks), _rank(one, "server", ranks), one.number("figure"))
            for one in entry.children("slow_links")
        ],
        fairness=entry.number("fairness"),
        total_gbits_per_sec=entry.number("total_gbits_per_sec"),
    )


def _rank(entry: Fields, key: str, ranks: int) -> int:
    rank = entry.whole(key)
    if rank >= ranks:
        raise ValueError(f"{entry.where}.{key} should be a rank below {ranks}, not {rank}")
    return rank


def _matrix(entry: Fields, ranks: int) -> Matrix:
    """Checked as a whole, since it may have a million cells."""
    rows = entry.required("matrix", list)
    wrong = f"{entry.where}.matrix should be {ranks} rows of {ranks} numbers, 0 or more, or nulls"
    try:
        matrix = np.array(rows, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(wrong) from error
    if matrix.shape != (ranks, ranks) or ((matrix < 0) | (matrix > 2.0**64)).any():
        raise ValueError(wrong)
    return matrix


def _told_apart(cases: list[MeshCase], results: Sequence[Result]) -> list[MeshCase]:
    """Cases of one name and size get the settings that differ, or else their number."""
    # A failed flow does not say which of its settings were left to the tool.
    examples = {result.case: result for result in results if result.status == "ok"}
    asked = {number: Series(settings(result), []) for number, result in examples.items()}
    alike = Counter((case.name, case.settings) for case in cases)
    keys = [key for key in varying(list(asked.values())) if key not in ("op", "size_bytes")]
    named = []
    for case in cases:
        if alike[case.name, case.settings] > 1:
            more = asked[case.number].describe(keys) if case.number in asked else ""
            case = replace(case, settings=f"{case.settings}, {more or f'case {case.number}'}")
        named.append(case)
    return named
