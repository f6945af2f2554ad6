"""`history` over many reports."""

import json
import random
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path

from .harness import heading, here, row

REPORTS = 1000
STEP_AT = 700
CASES = "bw write,read --local -d shm -s 8..128 -t 4..64 -D 100ms"


def history() -> None:
    """The reports are copies of a real one of 50 cases, with made-up bandwidths."""
    report = json.loads(here(f"rdmabench {CASES} --json -"))
    noise = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        for night in range(REPORTS):
            started = datetime(2024, 1, 1, tzinfo=timezone.utc) + timedelta(days=night)
            report["started_at"] = f"{started:%Y-%m-%dT%H:%M:%SZ}"
            for place, result in enumerate(report["results"]):
                level = 0.9 if place == 0 and night >= STEP_AT else 1.0
                result["gbits_per_sec"] = 50 * level * noise.gauss(1, 0.02)
            Path(folder, f"{night}.json").write_text(json.dumps(report, separators=(",", ":")))
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        timed = "/usr/bin/time -q -o usage -f '%e %M' rdmabench history *.json --format json"
        cases = json.loads(here(f"cd {folder}; {timed}; (($? == 3))"))["cases"]
        seconds, kilobytes = Path(folder, "usage").read_text().split()
    steps = ", ".join(step["first"] for case in cases for step in case["steps"])
    heading("Reports", "Cases", "MB of files", "Seconds", "Peak MB", "Steps found")
    peak = f"{int(kilobytes) / 1000:.0f}"
    row(f"{REPORTS:,}", str(len(cases)), f"{size / 1e6:.0f}", seconds, peak, steps)
