"""Reading a workload's own settings, which a report nests under `params.workload`."""

import json

from . import labels
from .fields import Fields
from .model import Value

# `name` is taken by the case's own.
_RENAMED = {"name": "file"}
_GETPUT_MODES: dict[Value, str] = {"read": "get", "write": "put"}


def workload_settings(params: Fields) -> dict[str, Value]:
    """Flat, so that a label names only those that differ between cases."""
    workload = params.child("workload")
    found: dict[str, Value] = {}
    for kind, value in workload.raw.items():
        if isinstance(value, dict):
            own = workload.child(kind)
            found |= {_RENAMED.get(key, key): _value(own, key) for key in own.raw}
        else:
            found["method" if kind == "failover" else kind] = _value(workload, kind)
    if "getput" in workload.raw:
        found["op"] = _GETPUT_MODES.get(params.text("op"), params.text("op"))
    return found


def _value(entry: Fields, key: str) -> Value:
    if key.endswith(("_bytes", "_ns")):
        return entry.number(key)
    if key == "dirty":
        dirty = entry.child(key)
        if (share := dirty.number("share")) is not None:
            return f"{share * 100:.6g}% a round"
        if (rate := dirty.number("bytes_per_sec")) is not None:
            return f"{labels.size(rate)}/s"
    value = entry.raw[key]
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
