"""The open loop and the search, against what queueing theory says of the reference device."""

import json
import statistics
import time

from .harness import heading, here, result, row
from .reference import ours

LINK = "REFNIC_GBPS=10 "
SERVICE_NS = 4096 * 8 / 10


def mean_latency(share: float, arrivals: str) -> float:
    options = f"--rate {10 * share}Gbit/s --arrivals {arrivals} -D 20ms --repeat 41"
    report = json.loads(here(LINK + ours(f"load write {options} --json -")))
    return float(statistics.median(run["latency"]["mean_ns"] for run in report["results"]))


def queueing() -> None:
    heading("Open loop", "Known", "Measured")
    stalling = "REFNIC_LATENCY_NS=2000 REFNIC_STALL_MS=50 "
    stalled = result(here, stalling + ours("load read --rate 100k --arrivals uniform -D 5s"))
    row(
        "p99 with a 50 ms stall each second",
        "40 ms",
        f"{stalled['latency']['p99_ns'] / 1e6:.1f} ms",
    )
    loads = [result(here, ours(f"load write --rate {rate}")) for rate in ("100", "10k", "1M", "5M")]
    worst = min(run["load"]["achieved_per_sec"] / run["load"]["offered_per_sec"] for run in loads)
    row("Achieved over offered, the worst from 100 to 5 M/s", "1", f"{worst:.4f}")
    start = time.monotonic()
    found = result(here, LINK + ours("capacity write --slo p99=5ms --arrivals uniform"))
    share = found["capacity"]["max_rate_per_sec"] * SERVICE_NS / 1e9
    row("Capacity for p99 = 5 ms", "100%", f"{share:.1%}, in {time.monotonic() - start:.0f} s")
    for load in (0.5, 0.8):
        wait = mean_latency(load, "poisson") - mean_latency(load, "uniform")
        theory = load * SERVICE_NS / (2 * (1 - load))
        row(f"Mean wait at {load:.0%} load (M/D/1)", f"{theory:,.0f} ns", f"{wait:,.0f} ns")


def background() -> None:
    heading("A probe's wait", "Known", "Measured")
    link = "REFNIC_GBPS=10 REFNIC_LATENCY_NS=2000 "
    service_ns = 65536 * 8 / 10

    def wait(command: str, figure: str) -> float:
        results = json.loads(here(link + ours(f"{command} --json -")))["results"]
        idle, loaded = (
            statistics.median(run["latency"][figure] for run in results if run["case"] == case)
            for case in (0, 1)
        )
        return float(loaded - idle)

    for depth in (8, 128):
        command = f"lat read --background write:64K --background-depth {depth}"
        known, found = depth * service_ns, wait(command, "p50_ns")
        row(f"Behind a full queue of {depth}", f"{known:,.0f} ns", f"{found:,.0f} ns")
    for load in (0.5, 0.8):
        probe = "load read -s 8 --rate 50k -D 40ms --repeat 61"
        found = wait(f"{probe} --background write:64K@{10 * load}Gbit/s", "mean_ns")
        known = load * service_ns / (2 * (1 - load))
        row(f"Beside {load:.0%} load (M/D/1)", f"{known:,.0f} ns", f"{found:,.0f} ns")
