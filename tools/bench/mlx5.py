"""On the model card, where the real libmlx5 runs and the card's own work is not counted."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .harness import heading, here, perftest_server, row

# One core for the program and the stepper, which take turns, is the quickest.
COUNT = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$') modelcard --count"


@dataclass(frozen=True)
class Case:
    signal_every: int
    post_list: int
    messages: int

    @property
    def flags(self) -> str:
        post_list = f" -l {self.post_list}" if self.post_list > 1 else ""
        return f"-Q {self.signal_every}{post_list}"

    @property
    def writes(self) -> str:
        return f"-s 8 -t 128 -I 0 {self.flags} -n {self.messages}"


CASES = [Case(100, 1, 40_000), Case(1, 1, 40_000), Case(16, 16, 320_000)]


def _pair(server: str, client: str) -> str:
    """Counts the client alone. A client that fails would leave the server waiting."""
    start = perftest_server(f"modelcard {server}")
    return f"{start}; {COUNT} {client} 2>&1 || {{ kill $!; exit 1; }}; wait"


def rdmabench(case: Case) -> str:
    # Its default port is perftest's.
    return _pair("rdmabench serve --once", f"rdmabench bw write 127.0.0.1 {case.writes}")


def perftest(options: str, case: Case) -> str:
    command = f"ib_write_bw {case.writes} -F {options}"
    return _pair(command, f"{command} 127.0.0.1")


def bare(way: str, case: Case) -> str:
    # Callgrind dumps after a fixed amount of work, so a cheaper loop needs more messages.
    messages = case.messages * (8 if way == "direct" else 1)
    return f"{COUNT} mlx5-bare {way} {messages} {case.signal_every} {case.post_list} 2>&1"


CONTENDERS: dict[str, Callable[[Case], str]] = {
    "rdmabench": rdmabench,
    "perftest": partial(perftest, ""),
    "perftest with `--use_old_post_send`": partial(perftest, "--use_old_post_send"),
    **{f"`mlx5-bare {way}`": partial(bare, way) for way in ("post", "wr", "wr-td", "direct")},
}


def _count(script: str) -> str:
    output = here(script)
    found = re.search(r"^modelcard: instructions=([\d.]+)", output, re.MULTILINE)
    if found is None:
        raise SystemExit(f"{script} printed no count:\n{output}")
    return found[1]


def instructions() -> None:
    here("modelcard --step true")  # Builds the model, which no server should have to wait for.
    heading("Instructions a message (modelled)", *(f"`{case.flags}`" for case in CASES))
    for name, script in CONTENDERS.items():
        row(name, *(_count(script(case)) for case in CASES))
