"""Counting what one message costs an end, on the model card, beside a peer that is not counted."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Queue

DEADLINE_SECONDS = 120
# A stream ends after this many of callgrind's dumps, however cheap its loop is.
DUMPS = 9
ENDLESS = 20_000_000
FIRST_PORT = 18_600
# Two ends that take turns share a core well.
PEERS = {"sender": "--step=receiver", "receiver": "--step=sender", "ping-pong": ""}


@dataclass(frozen=True)
class Run:
    """Two commands, which take their port after `-p`, or a client that needs no server."""

    server: str
    client: str
    # That of the end that is counted.
    role: str = "sender"
    # The messages before the steady state.
    skip: int = 0
    variables: str = ""
    # The server takes a receive for each message.
    receives: bool = False


@dataclass(frozen=True)
class Count:
    instructions: float
    fences: float
    locked: float
    output: str


@contextmanager
def _started(command: str) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        ["env", *shlex.split(command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def _await_listener(server: "subprocess.Popen[str]", port: int) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        sockets = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
        if re.search(f":{port:04X} 0*:0000 0A", sockets):
            return
        time.sleep(0.05)
    raise SystemExit(f"{server.args!r} did not listen:\n{server.communicate(timeout=1)[0]}")


def _count_of(process: "subprocess.Popen[str]") -> Count:
    output = process.communicate(timeout=DEADLINE_SECONDS)[0]
    found = re.search(r"instructions=(\S+) locked=(\S+) fences=(\S+)", output)
    if found is None:
        raise SystemExit(f"{process.args!r} printed no count:\n{output}")
    return Count(float(found[1]), float(found[3]), float(found[2]), output)


def _count(run: Run, core: int, port: int) -> list[Count]:
    with tempfile.TemporaryDirectory() as folder:
        start = f"MODELCARD_DIR={folder} TMPDIR={folder} {run.variables} taskset -c {core}"
        peer = f"{start} modelcard {PEERS[run.role] if run.receives else ''}"
        counted = f"{start} modelcard --count={run.role}"
        if run.role != "ping-pong":
            counted = f"MODELCARD_ENOUGH={DUMPS} MODELCARD_SKIP={run.skip} {counted}"
        if not run.server:
            with _started(f"{counted} {run.client}") as alone:
                return [_count_of(alone)]
        at_server, at_client = run.role != "sender", run.role != "receiver"
        with _started(f"{counted if at_server else peer} {run.server} -p {port}") as server:
            _await_listener(server, port)
            with _started(f"{counted if at_client else peer} {run.client} -p {port}") as client:
                ends = [client] * at_client + [server] * at_server
                return [_count_of(end) for end in ends]


def count_all(runs: Iterable[Run]) -> Iterator[list[Count]]:
    """In the order of the runs. A ping-pong gives the client's count and then the server's."""
    # Builds the model, which no server should have to wait for.
    subprocess.run(["modelcard", "--step", "true"], check=True, timeout=DEADLINE_SECONDS)
    cores: Queue[int] = Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def on_a_free_core(number: int, run: Run) -> list[Count]:
        core = cores.get()
        try:
            return _count(run, core, FIRST_PORT + number)
        finally:
            cores.put(core)

    pool = ThreadPoolExecutor(cores.qsize())
    try:
        for job in [pool.submit(on_a_free_core, *numbered) for numbered in enumerate(runs)]:
            yield job.result()
    finally:
        pool.shutdown(cancel_futures=True)
