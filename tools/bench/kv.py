"""What a KV cache's descriptor costs, alone and beside Mooncake, and `setup` beside cmtime."""

import os
import re
import tempfile
from functools import partial
from pathlib import Path

from .counting import Run, count_all
from .harness import heading, here, interleave, lab, ratios, result, row, spread

MOST_INSTRUCTIONS = {"wr": 220, "mlx5": 50}
MOST_MEGABYTES = 100
DESCRIPTORS, DESCRIPTOR_BYTES = 40960, 8192
KV = "rdmabench kv --local --model llama-3.1-70b --tp 8 --warmup 0"
ROUNDS = 5
# What cmtime prints as the least time of a step that no connection reached.
NEVER_TIMED = "1000000000.00"


def descriptors() -> None:
    """Fails if a descriptor costs more than the project promises."""
    heading("Instructions a descriptor (modelled)", *(f"`--api {a}`" for a in MOST_INSTRUCTIONS))
    is_over = False
    for mode in ("pull", "push"):
        # The contiguous transfer before it is left out by the count's first messages.
        command = f"{KV} --mode {mode} -n 20 --timeout 2min --api"
        runs = (
            Run("", f"{command} {api}", skip=5000, variables="MODELCARD_MOVE=4096")
            for api in MOST_INSTRUCTIONS
        )
        costs = [count.instructions for [count] in count_all(runs)]
        row(mode, *(f"{cost:.0f}" for cost in costs))
        is_over |= any(map(float.__gt__, costs, map(float, MOST_INSTRUCTIONS.values())))
    heading("Descriptors in a request (reference device)", "MB at both ends, beside the pools")
    command = f"{KV} --mode pull --tokens 25000 --page-tokens 1 -n 1"
    megabytes = (_usage(f"refnic {command}")[1] - 2 * 2_000_000 * 512) / 1e6
    row("2,000,000", f"{megabytes:.0f}")
    if is_over or megabytes > MOST_MEGABYTES:
        raise SystemExit("a descriptor costs more than it may")


def _usage(command: str) -> tuple[float, float]:
    """The CPU seconds of all its threads, and its peak bytes."""
    with tempfile.TemporaryDirectory() as folder:
        usage = Path(folder, "usage")
        here(f"/usr/bin/time -o {usage} -f '%U %S %M' {command}")
        user, system, kilobytes = map(float, usage.read_text().split())
    return user + system, kilobytes * 1024


def _nanoseconds_each(command: str) -> float:
    """The difference of two runs, which leaves setting up out."""
    # Mooncake listens on every address, so it gets a network of its own.
    alone = "unshare -rn sh -c 'ip link set lo up && MODELCARD_MOVE=64 modelcard {}'"
    few, many = (_usage(alone.format(command.format(requests)))[0] for requests in (2, 42))
    return (many - few) * 1e9 / (40 * DESCRIPTORS)


def mooncake() -> None:
    """Both figures take in the thread that plays the card, which flatters the dearer one."""
    script = Path(__file__).with_name("mooncake_reads.py")
    python = f"env PYTHONPATH={os.environ['MOONCAKE']} python3"
    theirs = f"{python} {script} {{}} {DESCRIPTORS} {DESCRIPTOR_BYTES}"
    commands = (f"{KV} --mode pull -n {{}}", theirs)
    figures = interleave(ROUNDS, *(partial(_nanoseconds_each, each) for each in commands))
    heading("CPU ns a descriptor (modelled)", "rdmabench", "Mooncake", "Ratio")
    row("pull of 8 KiB", *(spread(each, 0) for each in figures), ratios(*figures))


def cmtime() -> None:
    """cmtime starts all its connections at once unless it has only one, so it gets one a run."""
    program = os.environ["CMTIME"]
    # Its queue pairs have room for one request.
    setup = "rdmabench setup 192.0.2.1:18600 -t 1 -I 0 -n 1 --warmup 0"
    heading("On rxe (emulated), µs", "rdmabench setup", "cmtime")
    with lab() as (server, client):
        server("rdmabench serve -p 18600 --allow 192.0.2.0/24 >/dev/null 2>&1 &")
        ours: dict[str, list[float]] = {"create": [], "rdma-cm": []}
        theirs: dict[str, list[float]] = {step: [] for step in ours}
        for port in range(7471, 7471 + 3 * ROUNDS):
            took = {}
            for step in ours:
                found = result(client, f"{setup} --step {step}")
                took[step] = found["latency"]["p50_ns"] / 1000
            # cmtime's server makes its queue pair while the client waits.
            took["rdma-cm"] += took["create"]
            for step, figures in ours.items():
                figures.append(took[step])
            # Its server fails every client after the first.
            server(f"{program} -b 192.0.2.1 -p {port} >/dev/null 2>&1 & sleep 0.5")
            table = client(f"{program} -s 192.0.2.1 -p {port} -c 1")
            if NEVER_TIMED in table:
                raise SystemExit(f"cmtime did not connect:\n{table}")
            took = {
                name.strip(): float(micros)
                for name, micros in re.findall(r"^([a-z ]+):.* (\S+)$", table, re.MULTILINE)
                if micros[0].isdigit()
            }
            theirs["create"].append(took["create qp"])
            connecting = ("create id", "resolve addr", "resolve route", "connect")
            theirs["rdma-cm"].append(sum(took[name] for name in connecting))
        for step, figures in ours.items():
            row(step, spread(figures, 0), spread(theirs[step], 0))
