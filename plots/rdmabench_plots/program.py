"""Running rdmabench, which makes the page's tables and judges a history."""

import os
import subprocess
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


class NoAnswer(Exception):
    """The message says why, and what to do about it."""


def ask(
    arguments: Sequence[str],
    understand: Callable[[int, str], T | None],
    seconds: float,
    source: str = "",
) -> T:
    """`understand` takes the exit status and the output, and gives None where they are no use."""
    program = os.environ.get("RDMABENCH") or "rdmabench"
    remedy = "; put a current rdmabench on the PATH, or name it in RDMABENCH"
    try:
        done = subprocess.run(
            [program, *arguments], input=source.encode(), capture_output=True, timeout=seconds
        )
    except OSError as error:
        raise NoAnswer(f"{program} cannot be run ({error.strerror}){remedy}") from error
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"{program} did not answer in {seconds} s{remedy}") from error
    answer = understand(done.returncode, done.stdout.decode(errors="replace"))
    if answer is not None:
        return answer
    lines = done.stderr.decode(errors="replace").splitlines()
    complaint = next((line for line in lines if not line.startswith("warning:")), "")
    raise NoAnswer(f"{program} gave none ({complaint[:200] or 'no reason given'}){remedy}")
