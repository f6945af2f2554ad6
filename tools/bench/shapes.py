"""rdmabench against perftest and UCX on the model card, in shapes that nobody has chosen.

SEED repeats a draw, and SHAPES says how many to draw.
"""

import os
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .counting import ENDLESS, Count, Run, count_all
from .harness import heading, here, row
from .shape import ROUND_TRIPS, Shape, beyond_perftest, draw

APIS = {"": "Default", "post": "`--api post`", "mlx5": "`--api mlx5`"}
ENDS = {"sender": ["sender"], "receiver": ["receiver"], "ping-pong": ["ping", "answer"]}
# The most that each may cost, over what its peer does.
MOST_IN_A_SHAPE = {"": 1.0, "mlx5": 0.5}
MOST_ON_AVERAGE = {"mlx5": 0.2}
MOST_BY_DEFAULT, MOST_FENCES_BY_DEFAULT = 0.5, 0.2
MOST_OF_UCX = 0.5
MOST_IN_AN_OPEN_LOOP = {"": 600, "mlx5": 200}
MOST_IN_A_MIX = {"": 1.2, "mlx5": 2.0}

# Each of these has once been dearer than perftest, or is what people usually run.
KNOWN = [
    Shape("lat", "read"),
    Shape("lat", "write", inline=220, signal_every=1),
    Shape("lat", "send", inline=220, signal_every=1),
    Shape("bw", "write", 8, None, 1, 1, 1, 0),
    Shape("bw", "write", 32, None, 64, 2, 2, 0),
    Shape("bw", "write", 200, None, 128, 32, 32, 220),
    Shape("bw", "write", 64, None, 16, 4, 1, 0, 64),
    Shape("bw", "write", 64, None, 128, 100, 1, 64),
    Shape("bw", "write", 8, None, 128, 100, 1, 0),
    Shape("bw", "write", 13, None, 4, 2, 4, 0, 3),
    Shape("bw", "send", 13, "UD", 8, 2, 8, 0, 2, 1),
    Shape("bw", "send", 8, None, 128, 100, 1, 0, 1, 1),
    Shape("bw", "send", 256, "UD", 1, 1, 1, 64, 7, 16),
    Shape("bw", "send", 8, None, 2, 1, 1, 0, 20, 16),
    Shape("bw", "send", 8000, None, 1, 1, 1, 0, 60, 1),
    Shape("bw", "send", 16, "DC", 4, 3, 1, 0, 63, 1),
    Shape("bw", "write", 128, None, 1, 1, 1, 220),
]
# UCX rings for each message, keeps 256 in flight, and signals one in 64 of those that are inline.
UCX_TESTS = {
    "-t put_bw -D short -s 8": Shape("bw", "write", 8, None, 256, 64, 1, 64),
    "-t put_bw -D short -s 64": Shape("bw", "write", 64, None, 256, 64, 1, 64),
    "-t put_bw -D zcopy -s 4096": Shape("bw", "write", 4096, None, 256, 1, 1, 0),
    "-t get_bw -D zcopy -s 256": Shape("bw", "read", 256, None, 256, 1, 1),
    "-t get -D zcopy -s 256 -O 1": Shape("lat", "read", 256),
    "-t put_lat -D short -s 8": Shape("lat", "write", 8, None, 1, 64, 1, 64),
}


@dataclass
class Misses:
    found: list[str]

    def check(self, what: str, figure: float, most: float | None) -> None:
        if most is not None and figure > most:
            self.found.append(f"{what}: {figure:.3f}, and at most {most} is wanted")

    def end(self) -> None:
        if self.found:
            raise SystemExit("\n".join(["", *self.found]))


def _cell(count: Count, ratio: float) -> str:
    return f"{count.instructions:.0f} ({ratio:.2f})"


def _compare(title: str, shapes: Sequence[Shape], misses: Misses) -> None:
    """Prints each end of each shape, and then the mean and the worst of each API."""
    rows = [(shape, role) for shape in shapes for role in shape.roles]
    runs: list[Run] = []
    for shape, role in rows:
        runs.append(shape.perftest(role))
        runs += [shape.rdmabench(role, api) for api in APIS if shape.has_api(api)]
    counts = count_all(runs)
    ratios: dict[str, list[float]] = {api: [] for api in APIS}
    heading(f"{title} (modelled)", "End", "perftest", *APIS.values())
    for shape, role in rows:
        theirs = next(counts)
        ours = {api: next(counts) for api in APIS if shape.has_api(api)}
        for end, name in enumerate(ENDS[role]):
            cells = dict.fromkeys(APIS, "-")
            for api, own in ours.items():
                ratio = own[end].instructions / theirs[end].instructions
                ratios[api].append(ratio)
                cells[api] = _cell(own[end], ratio)
                if shape.is_perftests:
                    misses.check(f"{shape}, {name}, {APIS[api]}", ratio, MOST_IN_A_SHAPE.get(api))
            row(f"`{shape}`", name, f"{theirs[end].instructions:.0f}", *cells.values())
    for name, figure in (("Geometric mean", statistics.geometric_mean), ("Worst", max)):
        row(name, "", "", *(f"{figure(own):.3f}" if own else "-" for own in ratios.values()))
    if title.startswith("Seed"):
        for api, most in MOST_ON_AVERAGE.items():
            mean = statistics.geometric_mean(ratios[api] or [most])
            misses.check(f"the mean of {APIS[api]}", mean, most)


def drawn() -> None:
    seed = int(os.environ.get("SEED") or random.randrange(1_000_000))
    draws = random.Random(seed)
    shapes = [draw(draws) for _ in range(int(os.environ.get("SHAPES") or 40))]
    misses = Misses([])
    _compare(f"Seed {seed}: instructions a message", shapes, misses)
    streams = [shape for shape in shapes if shape.scenario == "bw"][::4]
    variants = [beyond_perftest(draws, shape) for shape in streams]
    _compare("What perftest lacks, beside its run without that", variants, misses)
    misses.end()


def known() -> None:
    misses = Misses([])
    _compare("Instructions a message", KNOWN, misses)
    misses.end()


def defaults() -> None:
    sizes = (8, 64, 256, 1024)
    shapes = [Shape("bw", verb, size) for verb in ("write", "read", "send") for size in sizes]
    counts = count_all(
        run for shape in shapes for run in (shape.perftest("sender"), shape.rdmabench("sender"))
    )
    misses = Misses([])
    heading("With no other option (modelled)", "perftest", "Default", "Fences, over perftest's")
    for shape in shapes:
        [theirs], [ours] = next(counts), next(counts)
        ratio, fences = ours.instructions / theirs.instructions, ours.fences / theirs.fences
        row(f"`{shape}`", f"{theirs.instructions:.0f}", _cell(ours, ratio), f"{fences:.2f}")
        misses.check(str(shape), ratio, MOST_BY_DEFAULT)
        misses.check(f"the fences of {shape}", fences, MOST_FENCES_BY_DEFAULT)
    misses.end()


def ucx() -> None:
    program = f"{here('from-conda ucx=1.22').strip()}/bin/ucx_perftest -x rc_mlx5 -d mlx5_0:1"
    runs = []
    for test, shape in UCX_TESTS.items():
        [role] = shape.roles
        count = ROUND_TRIPS if role == "ping-pong" else ENDLESS
        client = f"{program} 127.0.0.1 {test} -w 100 -n {count}"
        runs += [Run(program, client, role, 1000, "UCX_IB_MLX5_DEVX=no")]
        runs += [shape.rdmabench(role, "mlx5")]
    counts = count_all(runs)
    misses = Misses([])
    heading("Instructions a message (modelled)", "End", "ucx_perftest", APIS["mlx5"])
    for test, shape in UCX_TESTS.items():
        for name, theirs, ours in zip(
            ENDS[shape.roles[0]], next(counts), next(counts), strict=True
        ):
            ratio = ours.instructions / theirs.instructions
            row(f"`{test}` and `{shape}`", name, f"{theirs.instructions:.0f}", _cell(ours, ratio))
            misses.check(f"{shape}, {name}", ratio, MOST_OF_UCX)
    misses.end()


def loads() -> None:
    """A saturated open loop, and mixes beside their parts."""
    misses = Misses([])
    apis = list(MOST_IN_A_MIX)
    heading("Instructions a message (modelled)", *(APIS[api] for api in apis))
    saturated = Shape("load", "write", 64, more="--rate 1000M")
    costs = [
        own.instructions for [own] in count_all(saturated.rdmabench("sender", api) for api in apis)
    ]
    row(f"`{saturated}`", *(f"{cost:.0f}" for cost in costs))
    for api, cost in zip(apis, costs, strict=True):
        misses.check(f"{saturated}, {APIS[api]}", cost, MOST_IN_AN_OPEN_LOOP[api])
    for parts in ([("write", 64), ("read", 256)], [("send", 128), ("write", 8192), ("read", 512)]):
        alone = [Shape("bw", verb, size) for verb, size in parts]
        mix = replace(alone[0], verb="+".join(f"{verb}:{size}:1" for verb, size in parts))
        cells = []
        for api in apis:
            runs = (shape.rdmabench("sender", api) for shape in [mix, *alone])
            together, *apart = [own for [own] in count_all(runs)]
            ratio = together.instructions / max(own.instructions for own in apart)
            cells.append(_cell(together, ratio))
            misses.check(f"{mix}, {APIS[api]}", ratio, MOST_IN_A_MIX[api])
        row(f"`{mix}`, over its dearest part", *cells)
    misses.end()
