"""The figures of a result that can go on a value axis."""

from collections.abc import Callable
from dataclasses import dataclass

from . import labels
from .model import Result


@dataclass(frozen=True)
class Measure:
    title: str
    axis_label: str
    of: Callable[[Result], float | None]
    # For ticks, beside the axis label.
    tick: Callable[[float], str]
    # With its unit, for use alone.
    text: Callable[[float], str]
    logarithmic: bool = True
    is_latency: bool = False


def latency(metric: str) -> Measure:
    title = f"{labels.metric(metric)} latency"
    show = labels.duration
    return Measure(title, title, lambda r: r.latency_ns(metric), show, show, is_latency=True)


BANDWIDTH = Measure(
    "Bandwidth",
    "Bandwidth (Gbit/s)",
    lambda result: result.gbits_per_sec,
    labels.number,
    labels.bandwidth,
    logarithmic=False,
)
MESSAGE_RATE = Measure(
    "Message rate", "Messages per second", lambda r: r.messages_per_sec, labels.count, labels.rate
)
CAPACITY = Measure(
    "Capacity",
    "Capacity (messages per second)",
    lambda result: result.capacity.max_rate_per_sec if result.capacity else None,
    labels.count,
    labels.rate,
)
P50, P99 = latency("p50"), latency("p99")

# With one message in flight a rate restates the latency, and under a set load it restates the load.
_BY_SCENARIO = {
    "lat": (P50, P99),
    "bw": (BANDWIDTH, MESSAGE_RATE, P99),
    "load": (P99, P50),
    "capacity": (CAPACITY,),
    "migrate": (BANDWIDTH,),
    "getput": (BANDWIDTH, P50, P99),
    "copy": (BANDWIDTH,),
    "quorum": (P50, P99),
    "failover": (P50, P99),
}
_OTHERWISE = (BANDWIDTH, MESSAGE_RATE, P50, P99)


def worth_drawing(scenario: str, results: list[Result]) -> list[Measure]:
    """Those that some result has, the most telling first."""
    for wanted in (_BY_SCENARIO.get(scenario, _OTHERWISE), (latency("mean"),)):
        if found := [m for m in wanted if any(m.of(result) is not None for result in results)]:
            return found
    return []
