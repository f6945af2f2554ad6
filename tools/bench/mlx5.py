"""Fixed shapes on the model card, where the real providers run and the card is not counted."""

import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from .counting import ENDLESS, Run, count_all
from .harness import heading, here, row
from .shape import Shape

CASES = [Shape("bw", "write", 8, None, 128, *how, 0) for how in ((100, 1), (1, 1), (16, 16))]
TITLES = ["`-Q 100`", "`-Q 1`", "`-Q 16 -l 16`"]

Contender = Callable[[Shape], Run]


def ours(api: str) -> Contender:
    return lambda shape: shape.rdmabench("sender", api)


def perftest(options: str) -> Contender:
    return lambda shape: shape.perftest("sender", options)


def bare(way: str) -> Contender:
    return lambda shape: Run(
        "", f"mlx5-bare {way} {ENDLESS} {shape.signal_every} {shape.post_list}", skip=1000
    )


OURS = {"rdmabench": ours(""), "rdmabench `--api mlx5`": ours("mlx5")}
# For each of those, in each of the cases.
MOST_INSTRUCTIONS = [(280, 420, 159), (44, 85, 30)]
WRITERS = {
    **OURS,
    "rdmabench `--api post`": ours("post"),
    "perftest": perftest(""),
    "perftest with `--use_old_post_send`": perftest("--use_old_post_send"),
    **{f"`mlx5-bare {way}`": bare(way) for way in ("post", "wr", "wr-td", "direct")},
}


def writes() -> None:
    heading("Instructions a write (modelled)", *TITLES)
    counts = {}
    for name, contender in WRITERS.items():
        counts[name] = [count for [count] in count_all(map(contender, CASES))]
        row(name, *(f"{count.instructions:.1f}" for count in counts[name]))
    heading("Locked instructions and fences a write (modelled)", *TITLES)
    for name in [*OURS, "perftest"]:
        row(name, *(f"{count.locked:.2f} and {count.fences:.2f}" for count in counts[name]))


def limits() -> None:
    """Fails if a write costs more than the project promises."""
    heading("Instructions a write, and the most allowed (modelled)", *TITLES)
    is_over = False
    for (name, contender), allowed in zip(OURS.items(), MOST_INSTRUCTIONS, strict=True):
        counts = [count.instructions for [count] in count_all(map(contender, CASES))]
        pairs = list(zip(counts, allowed, strict=True))
        row(name, *(f"{count} of {most}" for count, most in pairs))
        is_over |= any(count > most for count, most in pairs)
    if is_over:
        raise SystemExit("a write costs more than it may")


def gpus() -> None:
    heading("Instructions a write, with GPU memory (modelled)", *TITLES)
    host = "MODELCARD_DEVICES=ib,count=2 MODELCARD_GPUS=cuda,count=2"
    for api in ("wr", "mlx5"):
        for options in ("-d mlx5_0", "-d mlx5_0 --gpu cuda"):
            runs = (ours(api)(replace(case, more=options)) for case in CASES)
            counts = count_all(replace(run, variables=host) for run in runs)
            row(f"`--api {api} {options}`", *(f"{count.instructions:.1f}" for [count] in counts))


def _efa_rows() -> Iterator[tuple[str, str, str]]:
    """Each row's name, its verb, and the variables that it adds."""
    for verb in ("send", "read"):
        yield f"SRD {verb}", verb, ""
    # Neither Debian's libefa nor its perftest can write on SRD.
    if folder := os.environ.get("PERFTEST_DIR"):
        library = f"{here('from-conda rdma-core=65.0').strip()}/lib"
        path = f"{folder}:{os.environ['PATH']}"
        newer = f"LD_LIBRARY_PATH={shlex.quote(library)} PATH={shlex.quote(path)}"
        for verb in ("send", "read", "write"):
            yield f"SRD {verb}, rdma-core 65", verb, newer


def efa() -> None:
    """Fails if a message costs more than perftest's."""
    heading("Instructions a message, and perftest's (modelled)", "`-l 1`", "`-l 16`")
    is_over = False
    for name, verb, variables in _efa_rows():
        cells = []
        for post_list in (1, 16):
            shape = Shape("bw", verb, 8, "SRD", 128, 1, post_list, None if verb == "read" else 0)
            # Nothing stops a sender on EFA to wait, so its peer must not run out of receives.
            receives = "-r 4096" if verb == "send" else ""
            runs = [
                ours("")(replace(shape, more=receives)),
                perftest(f"-x 0 {receives}")(shape),
            ]
            host = f"MODELCARD_DEVICES=efa {variables}"
            [own], [theirs] = count_all(
                replace(run, variables=host, receives=False) for run in runs
            )
            cells.append(f"{own.instructions} and {theirs.instructions}")
            is_over |= own.instructions > theirs.instructions
        row(name, *cells)
    if is_over:
        raise SystemExit("a message costs more than perftest's")
