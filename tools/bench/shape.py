"""The shape of a run, as each tool's command line, and drawing one at random."""

import random
import re
from dataclasses import dataclass, replace

from .counting import ENDLESS, Run

# Both ends of a ping-pong must finish, so they get a count that is enough for the cheapest loop.
ROUND_TRIPS = 12_000
RECEIVES = 512
TRANSPORTS_OF = {
    "write": ["RC", "RC", "RC", "UC", "XRC", "DC"],
    "send": ["RC", "RC", "RC", "UC", "UD", "UD", "XRC", "DC"],
    "read": ["RC", "RC", "RC", "XRC", "DC"],
    "fetch-add": ["RC", "RC", "XRC", "DC"],
}


@dataclass(frozen=True)
class Shape:
    """A setting that is `None` is left to each tool."""

    scenario: str
    verb: str
    size: int = 8
    transport: str | None = None
    depth: int | None = None
    signal_every: int | None = None
    post_list: int | None = None
    inline: int | None = None
    qps: int | None = None
    recv_post_list: int | None = None
    # perftest has neither of these.
    sges: int | None = None
    working_set: str | None = None
    more: str = ""

    @property
    def roles(self) -> list[str]:
        if self.scenario == "lat" and self.verb in ("send", "write"):
            return ["ping-pong"]
        return ["sender", "receiver"] if self.verb == "send" else ["sender"]

    @property
    def is_perftests(self) -> bool:
        return self.sges is None and self.working_set is None

    def has_api(self, api: str) -> bool:
        lacking = {"XRC": ["mlx5"], "DC": ["mlx5", "post"]}
        return api not in lacking.get(self.transport or "", [])

    def _flags(self, *own: tuple[str, object]) -> str:
        shared = [
            ("-c", self.transport),
            ("-t", self.depth),
            ("-Q", self.signal_every),
            ("-l", self.post_list),
            ("-I", self.inline),
            ("-q", self.qps),
        ]
        given = [(flag, value) for flag, value in [*shared, *own] if value is not None]
        return " ".join(f"{flag} {value}" for flag, value in given)

    def __str__(self) -> str:
        flags = self._flags(
            ("--recv-post-list", self.recv_post_list),
            ("--sges", self.sges),
            ("--working-set", self.working_set),
        )
        size = "" if ":" in self.verb else f"-s {self.size}"
        return " ".join(f"{self.scenario} {self.verb} {size} {flags} {self.more}".split())

    def _run(self, server: str, client: str, role: str) -> Run:
        # The first messages probe the device, and fill the queues with no poll between them.
        skip = 200 + 2 * (self.qps or 1) * (self.depth or 128)
        return Run(
            server, client, role, skip, receives=re.search("send|imm", self.verb) is not None
        )

    def rdmabench(self, role: str, api: str = "") -> Run:
        count = ROUND_TRIPS if role == "ping-pong" else ENDLESS
        # Valgrind runs one thread at a time, and so delays heartbeats.
        options = f"-n {count} --warmup 0 --timeout 10min {api and '--api'} {api}"
        if self.recv_post_list:
            options += f" -r {RECEIVES}"
        server = "rdmabench serve --once --allow 127.0.0.1"
        return self._run(server, f"rdmabench {self} {options} 127.0.0.1", role)

    def perftest(self, role: str, options: str = "") -> Run:
        is_atomic, is_lat = self.verb == "fetch-add", self.scenario == "lat"
        # Its latency tests keep every sample, and take none of the options for queues.
        count = ROUND_TRIPS if role == "ping-pong" else 1_000_000 if is_lat else ENDLESS
        count -= count % ((self.post_list or 1) * (self.recv_post_list or 1))
        shape = Shape("lat", self.verb, self.size, self.transport, inline=self.inline)
        flags = (shape if is_lat else self)._flags(
            ("-s", None if is_atomic else self.size),
            ("--recv_post_list", None if is_lat else self.recv_post_list),
            # With its default of 512, on UC and UD, it posts all of a short run's receives first.
            ("-r", 500 if is_lat and self.verb == "send" else None),
        )
        program = f"ib_{'atomic' if is_atomic else self.verb}_{self.scenario}"
        command = f"{program} -F -n {count} {flags} {options}"
        return self._run(command, f"{command} 127.0.0.1", role)


def _spread(draws: random.Random, least: int, most: int) -> int:
    """Each doubling is as likely as the next, and half of the values are powers of two."""
    value = least * (most / least) ** draws.random()
    if draws.random() < 0.5:
        value = 1 << round(value).bit_length() - 1
    return max(least, round(value))


def draw(draws: random.Random) -> Shape:
    """Any shape that perftest can run."""
    verb = draws.choices(list(TRANSPORTS_OF), [3, 3, 2, 1])[0]
    transport = draws.choice(TRANSPORTS_OF[verb])
    size = 8 if verb == "fetch-add" else _spread(draws, 1, 4096 if transport == "UD" else 16_384)
    inline = draws.choice([0, 64, 128, 220]) if verb in ("write", "send") else None
    if draws.random() < 0.2:
        return Shape("lat", verb, size, transport, 1, 1, 1, inline)
    depth = _spread(draws, 1, 1024)
    post_list = _spread(draws, 1, min(depth, 64)) if draws.random() < 0.5 else 1
    # perftest signals whole lists alike.
    divisors = [every for every in range(1, post_list + 1) if post_list % every == 0]
    every = draws.choice(divisors) if post_list > 1 else _spread(draws, 1, min(depth, 256))
    qps = _spread(draws, 1, 64) if draws.random() < 0.4 else 1
    recv_post_list = draws.choice([1, 1, 4, 16]) if verb == "send" else None
    return Shape("bw", verb, size, transport, depth, every, post_list, inline, qps, recv_post_list)


def beyond_perftest(draws: random.Random, shape: Shape) -> Shape:
    """The same with several SGEs or a large working set, which only rdmabench has."""
    if shape.verb != "fetch-add" and shape.size >= 4 and draws.random() < 0.5:
        return replace(shape, sges=draws.randint(2, 4))
    return replace(shape, working_set=f"{_spread(draws, 4, 64)}M")
