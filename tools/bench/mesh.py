"""What `mesh accept` costs its coordinator, on `shm`."""

import json
import tempfile
from pathlib import Path

from .harness import heading, here, row

# Ranks that share a few cores have no figures worth judging.
ACCEPT = (
    "rdmabench mesh accept -d shm -D 50ms --skip stalls,latency --tolerance 100% "
    "--expect 'gbits_per_sec>=0' --timeout 2min --coordinator 127.0.0.1"
)


def coordinator() -> None:
    heading("Ranks", "Steps", "Seconds in all", "Rank 0's CPU ms a step", "Rank 0's peak MB")
    for ranks in (16, 64, 256):
        with tempfile.TemporaryDirectory() as folder:
            usage, report = Path(folder, "usage"), Path(folder, "report.json")
            first = f"-n 1 /usr/bin/time -o {usage} -f '%e %U %S %M' {ACCEPT} --json {report}"
            launcher = "mpirun --allow-run-as-root --oversubscribe --bind-to none"
            here(f"{launcher} {first} : -n {ranks - 1} {ACCEPT}")
            wall, user, system, kilobytes = map(float, usage.read_text().split())
            steps = json.loads(report.read_text())["verdict"]["steps"]
        cpu_ms = (user + system) * 1000 / steps
        row(str(ranks), str(steps), f"{wall:.1f}", f"{cpu_ms:.0f}", f"{kilobytes / 1000:.1f}")
