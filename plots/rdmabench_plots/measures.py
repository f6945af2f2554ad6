"""The figures of a result that can go on a value axis."""

from collections.abc import Callable
from dataclasses import dataclass

from . import labels
from .node import Node
from .report import Result


@dataclass(frozen=True)
class Measure:
    # As limits and meshes name it: "gbits_per_sec", "p99".
    metric: str
    title: str
    axis_label: str
    # For ticks, beside the axis label.
    tick: Callable[[float], str] = labels.count
    within: Callable[[Result], Node] = lambda result: result
    logarithmic: bool = True
    is_latency: bool = False

    def of(self, result: Result) -> float | None:
        return self.within(result).number(f"{self.metric}_ns" if self.is_latency else self.metric)

    def text(self, value: float) -> str:
        return labels.quantity(self.metric, value)


def latency(metric: str, within: Callable[[Result], Node] = lambda r: r.latency) -> Measure:
    title = f"{labels.metric(metric)} latency"
    return Measure(metric, title, title, labels.duration, within, is_latency=True)


BANDWIDTH = Measure(
    "gbits_per_sec", "Bandwidth", "Bandwidth (Gbit/s)", "{:.4g}".format, logarithmic=False
)
MESSAGE_RATE = Measure("messages_per_sec", "Message rate", "Messages per second")
CAPACITY = Measure(
    "max_rate_per_sec", "Capacity", "Capacity (messages per second)", within=lambda r: r.capacity
)
BUS_BANDWIDTH = Measure(
    "busbw_gbytes_per_sec",
    "Bus bandwidth",
    "Bus bandwidth (GB/s)",
    "{:.4g}".format,
    lambda r: r.child("collective"),
    logarithmic=False,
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
    "kv": (BANDWIDTH, P50, P99),
    "setup": (P50, P99),
    "collective": (BUS_BANDWIDTH, P50),
}
_OTHERWISE = (BANDWIDTH, MESSAGE_RATE, P50, P99)


def worth_drawing(scenario: str, results: list[Result]) -> list[Measure]:
    """Those that some result has, the most telling first."""
    for wanted in (_BY_SCENARIO.get(scenario, _OTHERWISE), (latency("mean"),)):
        if found := [m for m in wanted if any(m.of(result) is not None for result in results)]:
            return found
    return []
