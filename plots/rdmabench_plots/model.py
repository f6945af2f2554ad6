"""What a report holds, as typed values. A figure that was not measured is None."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import histogram

Value = str | int | float | bool | None
Object = dict[str, Any]
Matrix = NDArray[np.float64]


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

    @property
    def marked_label(self) -> str:
        return f"{self.label} ({', '.join(self.caveats)})" if self.caveats else self.label


@dataclass(frozen=True)
class Latency:
    definition: str
    # Nanoseconds, by the names that limits use: "p50", "p99", "max".
    figures: Mapping[str, float]
    samples: float | None
    encoded: str | None
    where: str

    @cached_property
    def histogram(self) -> histogram.Histogram:
        """Decoded on demand, since a large report has far more than are drawn."""
        try:
            return histogram.decode(self.encoded) if self.encoded else {}
        except ValueError as error:
            raise ReportError(f"{self.where}.histogram is {error}") from error


@dataclass(frozen=True)
class Limit:
    metric: str
    relation: str
    bound: float


@dataclass(frozen=True)
class Miss:
    limit: Limit
    measured: float | None


@dataclass(frozen=True)
class Part:
    """One kind of message in a mix."""

    label: str
    gbits_per_sec: float | None
    messages_per_sec: float | None
    latency: Latency | None


@dataclass(frozen=True)
class Load:
    offered_per_sec: float | None
    sustained: bool
    parts: list[Part]


@dataclass(frozen=True)
class Capacity:
    slo: list[Limit]
    max_rate_per_sec: float | None
    max_gbits_per_sec: float | None
    peak_per_sec: float | None


@dataclass(frozen=True)
class Interval:
    start_ns: float
    elapsed_ns: float
    messages: float
    gbits_per_sec: float


@dataclass(frozen=True)
class Phase:
    """A step of a workload: timed once, or with a latency if it comes round."""

    name: str
    elapsed_ns: float | None
    pages: float | None
    gbits_per_sec: float | None
    latency: Latency | None


@dataclass(frozen=True)
class Member:
    rank: int
    hostname: str

    def __str__(self) -> str:
        return f"rank {self.rank} ({self.hostname})" if self.hostname else f"rank {self.rank}"


@dataclass(frozen=True, eq=False)
class Result:
    """One repeat of one case, or one step of a capacity search."""

    origin: Origin
    name: str
    scenario: str
    case: int
    repeat: int
    # The client and the server, in a mesh.
    ends: tuple[Member, Member] | None
    status: str
    error: str
    params: Mapping[str, Value]
    chosen: frozenset[str]
    slo: list[Limit]
    gbits_per_sec: float | None
    messages_per_sec: float | None
    lost_messages: float | None
    verified: bool | None
    latency: Latency | None
    intervals: list[Interval]
    load: Load | None
    capacity: Capacity | None
    limits_met: int
    misses: list[Miss]
    # Each a code and a message.
    warnings: list[tuple[str, str]]
    phases: list[Phase]
    downtime_ns: float | None
    converged: bool | None
    lost_replicas: list[int]
    is_imported: bool
    # The scenario's own figures, unchecked.
    details: Object

    @property
    def is_step(self) -> bool:
        """A rate tried on the way to a capacity, which is not a repeat of anything."""
        return self.scenario == "capacity" and self.capacity is None and self.status == "ok"

    @property
    def sustained(self) -> bool:
        return self.load is None or self.load.sustained

    def latency_ns(self, metric: str) -> float | None:
        return self.latency.figures.get(metric) if self.latency else None


@dataclass(frozen=True)
class Planning:
    traffic: str
    objective: str | None
    # The entry's numbers, by their keys in the report.
    figures: Mapping[str, float | None]
    cpu_seconds_per_gigabyte: Mapping[str, float | None]


@dataclass(frozen=True)
class SlowHost:
    rank: int
    as_client: bool
    as_server: bool
    median: float | None


@dataclass(frozen=True)
class SlowLink:
    client: int
    server: int
    figure: float | None


@dataclass(frozen=True, eq=False)
class MeshCase:
    number: int
    name: str
    # The size, and whatever else tells it from others of its name.
    settings: str
    metric: str
    # Of its latencies; empty if the report kept none of its results.
    definition: str
    # A row for each client and a column for each server; NaN where there is no figure.
    matrix: Matrix
    typical: float | None
    failed_flows: int
    slow_hosts: list[SlowHost]
    slow_links: list[SlowLink]
    fairness: float | None
    total_gbits_per_sec: float | None


@dataclass(frozen=True)
class Mesh:
    origin: Origin
    pattern: str
    ranks: int
    omitted_results: int
    members: Mapping[int, Member]
    # The cause, by rank.
    lost: Mapping[int, str]
    cases: list[MeshCase]

    def member(self, rank: int) -> str:
        return str(self.members.get(rank, Member(rank, "")))


@dataclass(frozen=True)
class Report:
    origin: Origin
    # The top-level texts, such as "command" and "started_at".
    facts: Mapping[str, str]
    hosts: list[Object]
    planning: list[Planning]
    results: list[Result]
    # Each a case, and the size from which its rendezvous won.
    break_even: list[tuple[str, float | None]]
    mesh: Mesh | None
