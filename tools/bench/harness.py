"""Running the contenders, here or in the lab, and comparing their figures."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Shell = Callable[[str], str]
DEADLINE_SECONDS = 900


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=DEADLINE_SECONDS, check=False
    )
    if done.returncode != 0:
        raise SystemExit(
            f"{command[-1]} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
    return done.stdout


def here(script: str) -> str:
    return _output(["bash", "-c", script])


@contextmanager
def lab(*options: str) -> Iterator[tuple[Shell, Shell]]:
    """A shell for each guest. A lab of one guest has only the first."""
    path = here("echo -n $PATH")
    with tempfile.TemporaryDirectory() as folder:

        def guest(number: int) -> Shell:
            command = ["rxe-lab", "--timeout", str(DEADLINE_SECONDS), "--exec", folder, str(number)]
            return lambda script: _output([*command, f"PATH='{path}'; {script}"])

        command = ["rxe-lab", "--stand", folder, *options]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            if process.stdout is None or process.stdout.readline() != b"ready\n":
                raise SystemExit("the lab did not start")
            yield guest(1), guest(2)


def result(shell: Shell, command: str) -> dict[str, Any]:
    """The last result of an rdmabench command."""
    last: dict[str, Any] = json.loads(shell(f"{command} --json -"))["results"][-1]
    return last


def perftest_server(command: str) -> str:
    """A script that starts perftest's server, and goes on once that listens."""
    return (
        f"{command} >/dev/null 2>&1 & "
        "for _ in {1..400}; do grep -qs ':4853 0*:0000 0A' /proc/net/tcp* && break; sleep .05; done"
    )


def perftest_row(output: str) -> list[float]:
    rows = [line.split() for line in output.splitlines() if line.strip()[:1].isdigit()]
    return [float(cell) for cell in rows[-1]]


def interleave(rounds: int, *contenders: Callable[[], float]) -> list[list[float]]:
    """Each contender's figures. They take turns, so that drift hits all alike."""
    turns = [[contender() for contender in contenders] for _ in range(rounds)]
    return [list(figures) for figures in zip(*turns, strict=True)]


def spread(figures: Sequence[float], digits: int = 2) -> str:
    low, middle, high = min(figures), statistics.median(figures), max(figures)
    return f"{middle:,.{digits}f} ({low:,.{digits}f} to {high:,.{digits}f})"


def ratios(ours: Sequence[float], theirs: Sequence[float], *, digits: int = 2) -> str:
    return spread([own / other for own, other in zip(ours, theirs, strict=True)], digits)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
