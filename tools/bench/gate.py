"""How often the regression gate raises a false alarm, and how often it misses a real one."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from .harness import Shell, heading, lab, row

BOOTS = 10
LINK = Path(__file__).resolve().parents[2] / "scripts/lib/lab-link.sh"
MEASURE = "./rdmabench run ci-rxe --local -d rxe1 --server-device rxe2 --json r.json &>/dev/null"
# The kernel gives this loop a sixth of the guest's only CPU, so each message takes a fifth longer.
THIEF = "chrt -d -T 500000 -P 3000000 0 sh -c 'while :; do :; done' &"
SET_MTU = "ip link set eth1 mtu {0}; ip link set eth2 mtu {0};"
# What each boot tries: a label, a change, and its undoing.
TRIALS = [
    ("Nothing", "", ""),
    ("1% loss", "tc qdisc add dev eth1 root netem loss 1%;", "tc qdisc del dev eth1 root;"),
    ("MTU 2048 for 4096", SET_MTU.format(2200), SET_MTU.format(9000)),
    ("A fifth more CPU", THIEF, "kill $!;"),
    ("Nothing", "", ""),
]


def judge(guest: Shell, change: str, undo: str) -> str:
    compare = "./rdmabench compare baseline.json r.json --format json 2>/dev/null || true"
    found = json.loads(guest(f"cd /dev/shm; {change} {MEASURE} || true; {undo} {compare}"))
    verdicts = {case["verdict"] for case in found["cases"]}
    return "regressed" if "regressed" in verdicts else " and ".join(sorted(verdicts))


def trial() -> None:
    """Each boot is held to a baseline from the boot before, as CI would be."""
    found: dict[str, Counter[str]] = {label: Counter() for label, _, _ in TRIALS}
    with tempfile.TemporaryDirectory() as folder:
        for boot in range(1 + BOOTS):
            with lab("--icount", "--out", folder) as (guest, _):
                guest(f"bash {LINK}; cp $(command -v rdmabench) /dev/shm")
                if boot == 0:
                    guest(f"cd /dev/shm; {MEASURE}")
                else:
                    guest("cp $OUT/r.json /dev/shm/baseline.json")
                    for label, change, undo in TRIALS:
                        found[label][judge(guest, change, undo)] += 1
                guest("cp /dev/shm/r.json $OUT")
    heading("Gate on rxe (emulated)", "Verdicts")
    for label, verdicts in found.items():
        row(label, ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
