"""What a monitor with 4,096 listed peers takes of its host, on the model card."""

import os
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .harness import heading, here, interleave, ratios, result, row

LISTED = 4096
RAILS = 8
METRICS = "127.0.0.1:9518"
SCRAPE_SECONDS = 15
WINDOWS = 4
WINDOW_SECONDS = 120


def address(host: int) -> str:
    return f"127.1.{host // 250}.{1 + host % 250}"


def on_host(folder: Path, host: int) -> dict[str, str]:
    return os.environ | {
        "MODELCARD_DIR": str(folder / "fabric"),
        "MODELCARD_HOST": str(host),
        "MODELCARD_DEVICES": f"roce,count={RAILS}",
        "MODELCARD_DOZE_US": "100",
        "RDMABENCH_TOKEN": "of the benchmark",
    }


@contextmanager
def monitors(live: int) -> Iterator[tuple[Path, list[int]]]:
    """The first hosts of the list have a monitor, and the others are absent."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "peers").write_text("\n".join(map(address, range(LISTED))))
        here("modelcard true")
        started = []
        for host in range(live):
            command = f"modelcard rdmabench monitor --peers @peers --bind {address(host)}"
            command += f" --jsonl lines{host}" + (f" --prometheus {METRICS}" if host == 0 else "")
            environment = on_host(folder, host)
            started.append(
                subprocess.Popen(
                    command.split(), cwd=folder, env=environment, stderr=subprocess.DEVNULL
                )
            )
        try:
            yield folder, [process.pid for process in started]
        finally:
            for process in started:
                process.kill()
                process.wait()


def cpu_seconds(pid: int) -> tuple[float, float]:
    """Of the monitor's threads, and of the one that stands in for its cards."""

    def of(task: Path) -> float:
        fields = (task / "stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    process = Path(f"/proc/{pid}")
    # It is among the oldest, and the newest may end meanwhile. At the start there is none.
    tasks = sorted((process / "task").iterdir(), key=lambda task: int(task.name))
    card = next((of(task) for task in tasks if (task / "comm").read_text() == "modelcard\n"), 0.0)
    return of(process) - card, card


def megabytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def bits_sent(folder: Path) -> int:
    counter = "/sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data"
    words = subprocess.check_output(["modelcard", "cat", counter], env=on_host(folder, 0))
    return 32 * int(words)


def scrape() -> list[str]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{METRICS}/metrics", timeout=10) as answer:
        lines: list[str] = answer.read().decode().splitlines()
    return [line for line in lines if not line.startswith("#")]


def footprint() -> None:
    heading(
        "Minutes", "Peers probed", "% of a core", "The model's", "MB", "Mbit/s a port", "Series"
    )
    with monitors(16) as (folder, (pid, *_)):
        for window in range(1, WINDOWS + 1):
            began, cpu, bits = time.monotonic(), cpu_seconds(pid), bits_sent(folder)
            for _ in range(WINDOW_SECONDS // SCRAPE_SECONDS):
                time.sleep(SCRAPE_SECONDS)
                series = scrape()
            seconds = time.monotonic() - began
            pairs = sum(line.startswith("rdmabench_probe_sent_total") for line in series)
            row(
                f"{(window - 1) * WINDOW_SECONDS // 60} to {window * WINDOW_SECONDS // 60}",
                str(pairs // RAILS),
                *(
                    f"{100 * (now - then) / seconds:.2f}"
                    for now, then in zip(cpu_seconds(pid), cpu, strict=True)
                ),
                f"{megabytes(pid):.1f}",
                f"{(bits_sent(folder) - bits) / seconds / 1e6:.3f}",
                f"{len(series):,}",
            )


def beside_bw() -> None:
    heading("`bw write` on the reference device", "Beside two monitors, over without")
    with monitors(2) as (_, pids):
        for name, command in [
            ("64 KiB at 100 Gbit/s", "REFNIC_GBPS=100 refnic rdmabench bw write -s 64K"),
            ("8 B, as fast as its core can post", "refnic rdmabench bw write -s 8"),
        ]:

            def rate(state: signal.Signals, command: str = command) -> float:
                for pid in pids:
                    os.kill(pid, state)
                return float(result(here, f"{command} --local -D 600ms")["messages_per_sec"])

            beside, alone = interleave(
                41, lambda: rate(signal.SIGCONT), lambda: rate(signal.SIGSTOP)
            )
            row(name, ratios(beside, alone, digits=3))
