"""On the model card, where the real libmlx5 runs and the card's own work is not counted."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from .harness import heading, here, perftest_server, row

# One core for the program and the stepper, which take turns, is the quickest.
COUNT = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$') modelcard --count"
# Callgrind dumps after a fixed amount of work, so a cheaper loop needs more messages.
DIRECT_FACTOR = 5
BARE_DIRECT_FACTOR = 16


@dataclass(frozen=True)
class Case:
    signal_every: int
    post_list: int
    messages: int
    verb: str = "write"
    shape: str = "-s 8 -I 0"
    # A receiver that ran out of receives would make the sender wait, and waiting would be counted.
    receives: int = 8192

    @property
    def flags(self) -> str:
        post_list = f" -l {self.post_list}" if self.post_list > 1 else ""
        return f"-Q {self.signal_every}{post_list}"

    def options(self, is_direct: bool = False) -> str:
        messages = self.messages * (DIRECT_FACTOR if is_direct else 1)
        return f"{self.shape} -t 128 {self.flags} -n {messages}"


CASES = [Case(100, 1, 40_000), Case(1, 1, 40_000), Case(16, 16, 240_000)]
# Each kind of request has its own way through a data path: its verb, and its options.
OTHER_REQUESTS = {
    "send": ("send", "-s 8 -I 0"),
    "read": ("read", "-s 8"),
    "write-imm": ("write-imm", "-s 8 -I 0"),
    "fetch-add": ("fetch-add", "-s 8"),
    "UD send": ("send", "-s 8 -I 0 -c UD"),
    "inline write of 64 B": ("write", "-s 64 -I 64"),
}
# The modelled card, the verb, our options and perftest's.
Transport = tuple[str, str, str, str]
TRANSPORTS: dict[str, Transport] = {
    "XRC write": ("ib", "write", "-c XRC", "-c XRC"),
    "XRC send": ("ib", "send", "-c XRC", "-c XRC"),
    "DC write": ("ib", "write", "-c DC", "-c DC"),
    "DC send": ("ib", "send", "-c DC", "-c DC"),
    "multicast send": ("roce", "send", "--multicast", "-g -x 1"),
    "SRD send": ("efa", "send", "-c SRD", "-c SRD -x 0"),
    "SRD read": ("efa", "read", "-c SRD", "-c SRD -x 0"),
}
# EFA signals every request, and has shorter queues.
EFA_CASES = [None, Case(1, 1, 40_000, receives=4096), Case(1, 16, 80_000, receives=4096)]


def _pair(server: str, client: str) -> str:
    """Counts the client alone. A client that fails would leave the server waiting."""
    start = perftest_server(f"modelcard {server}")
    return f"{start}; {COUNT} {client} 2>&1 || {{ kill $!; exit 1; }}; wait"


def _receives(case: Case) -> str:
    return f"-r {case.receives}" if case.verb in ("send", "write-imm") else ""


def rdmabench(api: str, case: Case) -> str:
    options = f"{case.options(api == 'mlx5')} {_receives(case)} {api and '--api'} {api}"
    # Its default port is perftest's. Valgrind runs one thread at a time, and so delays heartbeats.
    client = f"rdmabench bw {case.verb} 127.0.0.1 --timeout 10min {options}"
    return _pair("rdmabench serve --once --allow 127.0.0.1", client)


def perftest(options: str, case: Case) -> str:
    program = "atomic" if case.verb == "fetch-add" else case.verb
    command = f"ib_{program}_bw {case.options()} {_receives(case)} -F {options}"
    return _pair(command, f"{command} 127.0.0.1")


def bare(way: str, case: Case) -> str:
    messages = case.messages * (BARE_DIRECT_FACTOR if way == "direct" else 1)
    return f"{COUNT} mlx5-bare {way} {messages} {case.signal_every} {case.post_list} 2>&1"


Contender = Callable[[Case], str]
OURS: dict[str, Contender] = {
    "rdmabench": partial(rdmabench, ""),
    "rdmabench `--api mlx5`": partial(rdmabench, "mlx5"),
}
# For each of those, in each of the cases.
MOST_INSTRUCTIONS = [(280, 420, 159), (44, 85, 30)]
WRITERS: dict[str, Contender] = {
    **OURS,
    "rdmabench `--api post`": partial(rdmabench, "post"),
    "perftest": partial(perftest, ""),
    "perftest with `--use_old_post_send`": partial(perftest, "--use_old_post_send"),
    **{f"`mlx5-bare {way}`": partial(bare, way) for way in ("post", "wr", "wr-td", "direct")},
}


def _count(script: str) -> dict[str, str]:
    output = here(script)
    found = re.search(r"^modelcard: (instructions=.*)", output, re.MULTILINE)
    if found is None:
        raise SystemExit(f"{script} printed no count:\n{output}")
    return dict(word.split("=") for word in found[1].split())


def _heading(title: str) -> None:
    here("modelcard --step true")  # Builds the model, which no server should have to wait for.
    heading(title, *(f"`{case.flags}`" for case in CASES))


def writes() -> None:
    _heading("Instructions a write (modelled)")
    counts = {}
    for name, script in WRITERS.items():
        counts[name] = [_count(script(case)) for case in CASES]
        row(name, *(count["instructions"] for count in counts[name]))
    _heading("Locked instructions and fences a write (modelled)")
    for name in [*OURS, "perftest"]:
        row(name, *(f"{count['locked']} and {count['fences']}" for count in counts[name]))


def limits() -> None:
    """Fails if a write costs more than the project promises."""
    _heading("Instructions a write, and the most allowed (modelled)")
    is_over = False
    for (name, script), allowed in zip(OURS.items(), MOST_INSTRUCTIONS, strict=True):
        counts = [float(_count(script(case))["instructions"]) for case in CASES]
        pairs = list(zip(counts, allowed, strict=True))
        row(name, *(f"{count} of {most}" for count, most in pairs))
        is_over |= any(count > most for count, most in pairs)
    if is_over:
        raise SystemExit("a write costs more than it may")


def gpus_and_rails() -> None:
    _heading("Instructions a write, with GPU memory and with rails (modelled)")
    host = "export MODELCARD_DEVICES=ib,count=2 MODELCARD_GPUS=cuda,count=2"
    for api in ("wr", "mlx5"):
        for options in ("-d mlx5_0", "-d mlx5_0 --gpu cuda", "--rails all"):
            cases = (replace(case, shape=f"{case.shape} {options}") for case in CASES)
            counts = (_count(f"{host}; {rdmabench(api, case)}") for case in cases)
            row(f"`--api {api} {options}`", *(count["instructions"] for count in counts))


def other_verbs() -> None:
    _heading("Instructions a message (modelled)")
    for request, (verb, shape) in OTHER_REQUESTS.items():
        # Debian's perftest has no write with immediate.
        theirs: dict[str, Contender] = (
            {} if verb == "write-imm" else {"perftest": WRITERS["perftest"]}
        )
        for name, script in (OURS | theirs).items():
            counts = (_count(script(replace(case, verb=verb, shape=shape))) for case in CASES)
            row(f"{request}, {name}", *(count["instructions"] for count in counts))


def _transports() -> Iterator[tuple[str, str, Transport]]:
    """Each row's name, the variables that it adds, and what it counts."""
    for name, transport in TRANSPORTS.items():
        yield name, "", transport
    # Neither Debian's libefa nor its perftest can write on SRD.
    if folder := os.environ.get("PERFTEST_DIR"):
        library = "LD_LIBRARY_PATH=$(from-conda rdma-core=65.0)/lib"
        newer = f"{library} PATH={shlex.quote(folder)}:$PATH"
        for verb in ("send", "read", "write"):
            yield f"SRD {verb}, rdma-core 65", newer, ("efa", verb, "-c SRD", "-c SRD -x 0")


def transports() -> None:
    """Fails if a message costs more than perftest's."""
    _heading("Instructions a message, and perftest's (modelled)")
    is_over = False
    for name, variables, (device, verb, own_options, its_options) in _transports():
        host = f"export MODELCARD_DEVICES={device} {variables}"
        shape = "-s 8" if verb == "read" else "-s 8 -I 0"
        cells = []
        for case in EFA_CASES if device == "efa" else CASES:
            if case is None:
                cells.append("-")
                continue
            scripts = (
                rdmabench("", replace(case, verb=verb, shape=f"{shape} {own_options}")),
                perftest(its_options, replace(case, verb=verb, shape=shape)),
            )
            ours, theirs = (float(_count(f"{host}; {each}")["instructions"]) for each in scripts)
            cells.append(f"{ours} and {theirs}")
            is_over |= ours > theirs
        row(name, *cells)
    if is_over:
        raise SystemExit("a message costs more than perftest's")
