"""On the reference device, where all that takes time is the tool."""

import re
import time
from collections.abc import Callable
from functools import partial

from .harness import (
    heading,
    here,
    interleave,
    perftest_row,
    perftest_server,
    ratios,
    result,
    row,
    spread,
)

ROUNDS = 7
WRITES = "-s 8 -t 128 -I 0 -l 1"


def ours(arguments: str, prefix: str = "") -> str:
    return f"refnic {prefix} rdmabench {arguments} --local"


def theirs(arguments: str, prefix: str = "") -> str:
    server = perftest_server(f"refnic {arguments} -F")
    last_core = "$(taskset -pc $$ | grep -oE '[0-9]+$')"
    return f"{server}; refnic taskset -c {last_core} {prefix} {arguments} -F 127.0.0.1; wait"


def writers(every: int) -> list[Callable[[int, str], str]]:
    """The commands of rdmabench, perftest and the bare loop, given a count and a prefix."""
    return [
        lambda count, prefix: ours(f"bw write {WRITES} -Q {every} -n {count} --api wr", prefix),
        lambda count, prefix: theirs(f"ib_write_bw {WRITES} -Q {every} -n {count}", prefix),
        lambda count, prefix: f"refnic {prefix} bare-loop {count} {every}",
    ]


def instructions() -> None:
    """The difference between a long run and a short one, which cancels the set-up."""
    callgrind = "valgrind --tool=callgrind --callgrind-out-file=/dev/null --log-fd=1"
    short, long = 1_000_000, 5_000_000

    def total(command: str) -> int:
        return int(re.findall(r"Collected : (\d+)", here(command))[-1])

    heading("Instructions a message", "rdmabench", "perftest", "Bare loop")
    for every in (100, 1):
        extra = [
            total(run(long, callgrind)) - total(run(short, callgrind)) for run in writers(every)
        ]
        row(f"`-Q {every}`", *(f"{count / (long - short):.1f}" for count in extra))


def rates() -> None:
    count = 30_000_000

    def compare(every: int) -> None:
        own, perftest, bare = (run(count, "") for run in writers(every))
        figures = interleave(
            ROUNDS,
            lambda: result(here, own)["messages_per_sec"] / 1e6,
            lambda: perftest_row(here(perftest))[4],
            lambda: float(here(bare).split()[0]),
        )
        row(f"`-Q {every}`", *(spread(each, 0) for each in figures), ratios(*figures[:2]))

    heading("Million messages a second", "rdmabench", "perftest", "Bare loop", "Over perftest's")
    for every in (100, 1):
        compare(every)


def accuracy() -> None:
    slow, narrow = "export REFNIC_LATENCY_NS=2000; ", "export REFNIC_GBPS=100; "
    heading("Known answers", "rdmabench", "perftest", "Difference")
    medians = interleave(
        3 * ROUNDS,
        lambda: result(here, slow + ours("lat read -n 100000"))["latency"]["p50_ns"],
        lambda: perftest_row(here(slow + theirs("ib_read_lat -s 8 -n 100000")))[4] * 1000,
    )
    excess = [own - other for own, other in zip(*medians, strict=True)]
    row("Median for a true 2,000 ns", *(spread(each, 0) for each in [*medians, excess]))
    gbits = interleave(
        ROUNDS,
        lambda: result(here, narrow + ours("bw write -n 100000"))["gbits_per_sec"],
        lambda: perftest_row(here(narrow + theirs("ib_write_bw -n 100000 --report_gbits")))[3],
    )
    row("Bandwidth for a true 100 Gb/s", *map(spread, gbits), "")


def dialect() -> None:
    """The same command lines, given to rdmabench and to perftest."""

    def column(settings: str, command: str, place: int) -> float:
        return perftest_row(here(f"export {settings}; {theirs(command)}"))[place]

    heading("perftest's command line", "Through rdmabench", "perftest")
    for label, settings, command, place in [
        ("MiB/s for a true 11,921", "REFNIC_GBPS=100", "ib_write_bw", 3),
        ("Median µs for a true 2", "REFNIC_LATENCY_NS=2000", "ib_read_lat -n 100000", 4),
    ]:
        contenders = (f"rdmabench perftest {command}", command)
        figures = interleave(ROUNDS, *(partial(column, settings, run, place) for run in contenders))
        row(label, *map(spread, figures))


def footprint() -> None:
    def megabytes(command: str) -> float:
        return int(re.findall(r"peak (\d+)", here(command))[-1]) * 1024 / 1e6

    def seconds(command: str) -> float:
        start = time.monotonic()
        here(command)
        return time.monotonic() - start

    peak = "time -o /dev/stdout -a -f 'peak %M'"
    heading("Cost of a run", "rdmabench", "perftest")
    for millions in (10, 100):
        own = [megabytes(ours(f"lat read -n {millions}M", peak)) for _ in range(3)]
        # perftest would need 2.3 GB for the longer run.
        other = theirs(f"ib_read_lat -n {millions * 10**6}", peak)
        label = f"Peak MB, {millions} million latency samples"
        row(label, spread(own, 1), f"{megabytes(other):.0f}" if millions == 10 else "not run")
    sweeps = [ours("bw write -s 2..8M -l 1 -n 5000"), theirs("ib_write_bw -a -n 5000")]
    times = interleave(3, *(partial(seconds, command) for command in sweeps))
    row("Seconds for a sweep of 23 sizes", *map(spread, times))
