"""Words and units for axes, legends and titles."""

import textwrap
from collections.abc import Sequence

from .node import Node

Value = str | int | float | bool | None

LATENCY_METRICS = ("min", "mean", "p50", "p90", "p99", "p999", "p9999", "max")

_NAMES = {
    "mtu_bytes": "MTU",
    "qps": "QPs",
    "api": "API",
    "tp": "TP",
    "srq": "SRQ",
    "odp": "ODP",
    "sges": "SGEs",
    "rdma_cm": "rdma_cm",
    "gpu_registration": "by",
    "server_gpu_registration": "server by",
}
_METRICS = {
    "p999": "p99.9",
    "p9999": "p99.99",
    "gbits_per_sec": "bandwidth",
    "messages_per_sec": "message rate",
    "max_rate_per_sec": "capacity",
}
_MAX_SPELLED_PARTS = 4
_USUAL_BACKGROUND_DEPTH = 128
_RELATIONS = {"<=": "≤", ">=": "≥", "==": "="}


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(float(f"{value:.4g}")) < step:
            return f"{value:.4g}{unit}"
        value /= step
    return f"{value:.4g}{units[-1]}"


def size(value: float) -> str:
    """In the largest binary unit that is exact, so that close sizes stay distinct."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if value and value % scale == 0:
            return f"{value // scale:.0f} {unit}"
    return f"{value:.0f} B"


def duration(ns: float) -> str:
    return _scaled(ns, 1000, (" ns", " µs", " ms", " s"))


def count(value: float) -> str:
    return _scaled(value, 1000, ("", " k", " M", " G"))


def rate(per_sec: float) -> str:
    return _scaled(per_sec, 1000, (" /s", " k/s", " M/s", " G/s"))


def bandwidth(gbits: float) -> str:
    units = (" bit/s", " kbit/s", " Mbit/s", " Gbit/s", " Tbit/s")
    return _scaled(gbits * 1e9, 1000, units) if gbits else "0 Gbit/s"


def metric(name: str) -> str:
    return _METRICS.get(name, name.replace("_", " "))


def quantity(name: str, value: float) -> str:
    """A value in the unit of the metric `name`."""
    if name in LATENCY_METRICS:
        return duration(value)
    if name == "gbits_per_sec":
        return bandwidth(value)
    if name.endswith("_gbytes_per_sec"):
        return f"{value:.4g} GB/s"
    return rate(value) if name.endswith("_per_sec") else f"{value:.10g}"


def limits(found: Sequence[Node]) -> str:
    return " and ".join(
        f"{one.text('verb')} {metric(one.text('metric'))} ".lstrip()
        + f"{_RELATIONS.get(one.text('relation'), one.text('relation'))} "
        + quantity(one.text("metric"), one.required_number("bound"))
        for one in found
    )


def part(entry: Node) -> str:
    """One kind of message in a mix."""
    weight = f"{entry.number('weight') or 1:.0f}\N{MULTIPLICATION SIGN}"
    return f"{weight} {entry.text('op')} {size(entry.number('size_bytes') or 0)}"


def mix(parts: Sequence[Node]) -> str:
    if len(parts) <= _MAX_SPELLED_PARTS:
        return " + ".join(map(part, parts))
    verbs = sorted({entry.text("op") for entry in parts})
    return f"{'+'.join(verbs)} ({len(parts):,} rows)"


def background(traffic: Node) -> str:
    length = traffic.number("size_bytes") or 0
    words = [f"beside {traffic.text('op')} {size(length)}"]
    if per_sec := traffic.number("rate_per_sec"):
        words.append(f"at {bandwidth(per_sec * length * 8e-9) if length else rate(per_sec)}")
    if (depth := traffic.number("depth")) not in (None, _USUAL_BACKGROUND_DEPTH):
        words.append(f"{depth:.0f} deep")
    for key in ("service_level", "traffic_class"):
        if (value := traffic.number(key)) is not None:
            words.append(f"in {setting(key, value)}")
    return " ".join(words)


def pairs(found: Node) -> str:
    return ", ".join(f"{key}={value}" for key, value in found.raw.items())


def setting(key: str, value: Value) -> str:
    """A setting as a reader would say it: "write", "4 KiB", "depth 16"."""
    name = _NAMES.get(key, key.removesuffix("_bytes").replace("_", " "))
    if value is None:
        return ""
    if isinstance(value, bool):
        return name if value else f"no {name}"
    if key in ("op", "report", "name", "slo", "background"):
        return str(value)
    if key == "share_of_peak" and not isinstance(value, str):
        return f"offered {value * 100:.6g}% of the peak"
    if key == "rate_per_sec" and not isinstance(value, str):
        return f"offered {rate(value)}"
    if key == "arrivals":
        return f"{'Poisson' if value == 'poisson' else value} arrivals"
    if key == "gpu":
        return f"{value} memory"
    if key == "rails":
        return f"{value} rail{'s' * (value != 1)}"
    if key == "transport":
        return str(value).upper().replace("MULTICAST", "multicast")
    if key == "definition":
        return "one cycle of the workload" if value == "step" else str(value).replace("_", " ")
    if key.endswith("_ns") and not isinstance(value, str):
        return f"{name.removesuffix(' ns')} {duration(value)}"
    if key.endswith("_bytes") and not isinstance(value, str):
        return size(value) if key == "size_bytes" else f"{name} {size(value)}"
    return f"{name} {value:.12g}" if isinstance(value, float) else f"{name} {value}"


def printable(text: str) -> str:
    """Without control characters, which would make an SVG invalid or garble a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def ending(text: str, width: int) -> str:
    return printable(text if len(text) <= width else "…" + text[1 - width :])


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Any text, made to fit a few lines. The end is kept, since latency definitions go there."""
    text = printable(text)
    rows = textwrap.wrap(text[: 2 * width * lines], width)
    if len(rows) > lines:
        rows = [*rows[: lines - 1], "…" + text[1 - width :]]
    return "\n".join(rows)
