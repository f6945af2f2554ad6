"""Words and units for axes, legends and titles."""

import textwrap
from collections.abc import Sequence

from .report import Value

_NAMES = {"mtu_bytes": "MTU", "qps": "QPs"}


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < step:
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


def number(value: float) -> str:
    return f"{value:.4g}"


def setting(key: str, value: Value) -> str:
    """A setting as a reader would say it: "write", "4 KiB", "depth 16"."""
    name = _NAMES.get(key, key.removesuffix("_bytes").replace("_", " "))
    if value is None:
        return ""
    if isinstance(value, bool):
        return name if value else f"no {name}"
    if key in ("op", "report"):
        return str(value)
    if key == "transport":
        return str(value).upper()
    if key == "definition":
        return str(value).replace("_", " ")
    if key.endswith("_bytes") and not isinstance(value, str):
        return size(value) if key == "size_bytes" else f"{name} {size(value)}"
    return f"{name} {value:.12g}" if isinstance(value, float) else f"{name} {value}"


def printable(text: str) -> str:
    """Without control characters, which would make an SVG invalid or garble a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def wrapped(text: str, width: int) -> str:
    """Any text, made to fit a few lines of a picture."""
    return textwrap.fill(printable(text), width, max_lines=4, placeholder="…")
