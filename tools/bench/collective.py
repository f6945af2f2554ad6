"""What a collective's slice costs the CPU, and what setting a collective up costs rank 0."""

import tempfile
from pathlib import Path

from .counting import Run, count_all
from .harness import heading, here, row

MOST_INSTRUCTIONS = 2000
RING = "rdmabench mesh collective all-reduce --timeout 2min"
# A clear-to-send and a write-with-immediate, and with adaptive routing also a write.
REQUESTS_OF_A_SLICE = {"roce": 2, "ib": 3}


def slices() -> None:
    """Fails if a slice costs more than the project promises."""
    apis = ("wr", "mlx5")
    heading("Instructions a slice, at both ends (modelled)", *(f"`--api {api}`" for api in apis))
    is_over = False
    for link, requests in REQUESTS_OF_A_SLICE.items():
        host = f"MODELCARD_DEVICES={link} MODELCARD_MOVE=4096"
        commands = (f"{RING} --local --ranks 2 -s 1G -n 1000 --api {api}" for api in apis)
        runs = (Run("", command, skip=1000, variables=host) for command in commands)
        costs = [count.instructions * requests for [count] in count_all(runs)]
        row(link, *(f"{cost:,.0f}" for cost in costs))
        is_over |= max(costs) > MOST_INSTRUCTIONS
    if is_over:
        raise SystemExit("a slice costs more than it may")


def set_up() -> None:
    """The sizes are so small that nearly all is setting up."""
    heading("Ranks (simulated device)", "Rank 0's CPU ms for each size", "Rank 0's peak MB")
    for ranks in (16, 64, 256):
        seconds = []
        for sizes in ("4", "4..4K"):
            ring = f"{RING} -d shm -s {sizes} -n 1 --warmup 0 --coordinator 127.0.0.1"
            with tempfile.TemporaryDirectory() as folder:
                usage = Path(folder, "usage")
                first = f"-n 1 /usr/bin/time -o {usage} -f '%U %S %M' {ring}"
                launcher = "mpirun --allow-run-as-root --oversubscribe --bind-to none"
                here(f"{launcher} {first} : -n {ranks - 1} {ring}")
                user, system, kilobytes = map(float, usage.read_text().split())
            seconds.append(user + system)
        row(str(ranks), f"{(seconds[1] - seconds[0]) * 100:.0f}", f"{kilobytes / 1000:.1f}")
