"""The streaming workloads, against the plain bandwidth of their verb on Soft-RoCE."""

from functools import partial

from .harness import heading, interleave, lab, ratios, result, row

ROUNDS = 25
PLAIN = "-s 64K -t 64 -n 256 --warmup 0"
PAIRS = [
    ("migrate --memory 16M --rounds 0 -s 64K -t 64", f"bw write {PLAIN}"),
    ("copy --bytes 16M", f"bw read {PLAIN}"),
]


def workloads() -> None:
    heading("Workload", "Bandwidth over that of `bw`")
    with lab() as (server, client):
        server("rdmabench serve --allow 192.0.2.0/24 >/dev/null 2>&1 &")

        def gbits(command: str) -> float:
            return float(result(client, f"rdmabench {command} 192.0.2.1")["gbits_per_sec"])

        for pair in PAIRS:
            row(f"`{pair[0]}`", ratios(*interleave(ROUNDS, *(partial(gbits, run) for run in pair))))
