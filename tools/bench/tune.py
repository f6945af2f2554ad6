"""`tune` against a sweep of the same ranges."""

import json
import statistics
from typing import Any

from .harness import Shell, heading, here, lab, row

KNOBS = {"depth": "-t", "signal_every": "-Q", "post_list": "-l", "inline_bytes": "-I", "qps": "-q"}
# The best of many runs was partly lucky, so this many of the sweep's first are measured again.
FINALISTS = 3


def _rate(shell: Shell, command: str, params: dict[str, Any]) -> float:
    options = " ".join(f"{flag} {params[key] or 0}" for key, flag in KNOBS.items())
    results = json.loads(shell(f"{command} {options} --repeat 5 --json -"))["results"]
    return float(statistics.median(result["messages_per_sec"] for result in results))


def _compare(name: str, shell: Shell, program: str, case: str, ranges: str) -> None:
    tuning = json.loads(shell(f"{program} tune {case} {ranges} --json -"))["tuning"]
    sweep = json.loads(shell(f"{program} bw {case} {ranges} --json -"))["results"]
    ran = [result for result in sweep if result["status"] == "ok"]
    finalists = sorted(ran, key=lambda result: -result["messages_per_sec"])[:FINALISTS]
    best = max(_rate(shell, f"{program} bw {case}", result["params"]) for result in finalists)
    found = (tuning[which]["params"] for which in ("best", "cheapest"))
    shares = (f"{_rate(shell, f'{program} bw {case}', params) / best:.1%}" for params in found)
    row(name, str(tuning["runs"]), str(len(ran)), *shares)


def tune() -> None:
    heading("Link", "Runs of `tune`", "Runs of the sweep", "Its best", "Its cheapest")
    ranges = "-t 1..256 -Q 1,4,16,64 -l 1,4,16 -q 1,2,4"
    for name, link, size in [
        ("Reference device, 20 µs and 25 Gbit/s", "REFNIC_LATENCY_NS=20000 REFNIC_GBPS=25", "1K"),
        ("Reference device, 200 µs", "REFNIC_LATENCY_NS=200000", "8"),
    ]:
        case = f"write --local -s {size} -D 50ms --threads 1"
        inline = "-I 0,8" if size == "8" else "-I 0"
        _compare(name, here, f"{link} refnic rdmabench", case, f"{ranges} {inline}")
    with lab("--guests", "1", "--icount") as (guest, _):
        # The host's files make that clock jump.
        guest("cp $(command -v rdmabench) /dev/shm")
        case = "write --local -s 64 -D 100ms --threads 1 --timeout 5min"
        ranges = "-t 1..64 -Q 1,4,16 -l 1,4,16 -q 1,2 -I 0,64"
        _compare("rxe, by the instruction clock", guest, "/dev/shm/rdmabench", case, ranges)
