"""Against perftest on Soft-RoCE, with equal settings."""

from .harness import (
    Shell,
    heading,
    interleave,
    lab,
    perftest_row,
    perftest_server,
    ratios,
    result,
    row,
)

ROUNDS = 9
BANDWIDTH = "-s 4096 -t 32 -Q 1 -m 4096 -n 1000"
LATENCY = "-s 8 -m 4096 -n 500"


def compare(server: Shell, client: Shell, clock: str, verb: str, scenario: str) -> None:
    options = (BANDWIDTH if scenario == "bw" else LATENCY) + ("" if verb == "read" else " -I 0")
    # Debian's perftest has no write-with-immediate. A send is its nearest kin.
    program = f"ib_{verb.replace('write-imm', 'send')}_{scenario} {options} -F -x 1"

    def ours() -> float:
        found = result(
            client, f"rdmabench {scenario} {verb} 192.0.2.1:18600 {options} --timeout 5min"
        )
        return float(found["messages_per_sec"] if scenario == "bw" else found["latency"]["p50_ns"])

    def theirs() -> float:
        server(perftest_server(program))
        figure = perftest_row(client(f"{program} 192.0.2.1"))[4]
        # Millions a second, or microseconds of which a ping-pong shows half.
        return figure * (1e6 if scenario == "bw" else 1000 if verb == "read" else 2000)

    figures = [each[1:] for each in interleave(1 + ROUNDS, ours, theirs)]
    what = "bandwidth" if scenario == "bw" else "median latency"
    row(f"{verb} {what}", clock, ratios(*figures))


def rxe() -> None:
    serve = "rdmabench serve -p 18600 --allow 192.0.2.0/24,127.0.0.1 >/dev/null 2>&1 &"
    heading("On rxe (emulated)", "Clock", "rdmabench over perftest")
    # That guest has one CPU, so only verbs with a passive target can run there.
    with lab("--icount") as (guest, _):
        guest(serve)
        for verb, scenario in [("write", "bw"), ("read", "bw"), ("read", "lat")]:
            compare(guest, guest, "instructions", verb, scenario)
    with lab() as (server, client):
        server(serve)
        for scenario in ("bw", "lat"):
            for verb in ("send", "write-imm", "write", "read"):
                compare(server, client, "wall", verb, scenario)
