"""How often the regression gate raises a false alarm, and how often it misses a real one."""

import json
from collections import Counter

from .harness import Shell, heading, lab, row, spread

BOOTS, TRIALS_EACH = 5, 4
MEASURE = "cd /dev/shm; ./rdmabench run ci-rxe --local --filter 'bw read' --json r.json &>/dev/null"
# The kernel gives this loop a fifth of the guest's only CPU.
THIEF = "chrt -d -T 4000000 -P 20000000 0 sh -c 'while :; do :; done' & trap \"kill $!\" EXIT; "


def judge(guest: Shell, prefix: str) -> tuple[str, float]:
    compare = "./rdmabench compare baseline.json r.json --format json 2>/dev/null || true"
    case = json.loads(guest(f"{prefix}{MEASURE}; {compare}"))["cases"][0]
    return case["verdict"], case["checks"][0]["ratio"]


def trial() -> None:
    """Each boot is held to a baseline from the boot before, as CI would be."""
    found: dict[str, list[tuple[str, float]]] = {"": [], THIEF: []}
    baseline = ""
    for _ in range(1 + BOOTS):
        with lab("--icount") as (guest, _):
            guest("cp $(command -v rdmabench) /dev/shm")
            if baseline:
                guest(f"cat >/dev/shm/baseline.json <<'END'\n{baseline}\nEND")
                for prefix, trials in found.items():
                    trials.extend(judge(guest, prefix) for _ in range(TRIALS_EACH))
            baseline = guest(f"{MEASURE}; cat r.json")
    heading("Gate on rxe (emulated)", "Verdicts", "Bandwidth over the baseline's")
    for label, trials in zip(["Unchanged", "Slowed"], found.values(), strict=True):
        verdicts = Counter(verdict for verdict, _ in trials)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        row(label, counts, spread([ratio for _, ratio in trials], 3))
