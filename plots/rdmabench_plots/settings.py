"""A case's settings, as legends and headings name them."""

import json
from collections.abc import Mapping, Sequence

from . import labels
from .labels import Value
from .node import Node

# Labels start with these, in whatever order the file has its keys.
_LEADING = ("op", "transport", "size_bytes", "depth")
# `name` is taken by the case's own.
_WORKLOAD_WORDS = {"name": "file", "failover": "method", "setup": "step"}
_GETPUT_MODES = {"read": "get", "write": "put"}
_KV_MODES = {"read": "pull", "write": "push"}
# What a reader assumes unless told otherwise. So are 0 and false, except for a size.
_USUAL: dict[str, Value] = {
    "transport": "rc",
    "post_list": 1,
    "qps": 1,
    "threads": 1,
    "sges": 1,
    "wait": "poll",
    "qp_timeout": 14,
    "retry_count": 7,
    "timestamps": "cpu",
    "gpu": "host",
    "rails": 1,
}


def flat(params: Node) -> dict[str, Value]:
    """Hashable, and with a workload's own spread out, so that a label names only what differs."""
    workload = _workload(params.child("workload"))
    found: dict[str, Value] = dict.fromkeys(_LEADING)
    found |= workload | {key: _value(params, key) for key in params.raw} | workload
    found |= {"workload": None, "slo": labels.limits(params.children("slo")) or None}
    found |= _memory(params)
    if "getput" in params.child("workload").raw:
        found["op"] = _GETPUT_MODES.get(params.text("op"), params.text("op"))
    if "model" in params.raw:
        # These follow from the model.
        found |= dict.fromkeys(("size_bytes", "layers", "experts", "experts_per_token", "access"))
    if "layers" in params.raw:
        found["op"] = _KV_MODES.get(params.text("op"), params.text("op"))
    if found.get("multicast"):
        found |= {"transport": f"{found['transport']} multicast", "multicast": None}
    if mix := params.children("mix"):
        # A mix's own `op` and `size_bytes` describe only one of its parts.
        found |= {"op": labels.mix(mix), "size_bytes": None, "mix": None}
    if background := params.child("background"):
        found["background"] = labels.background(background)
    if params.number("share_of_peak"):
        # The share was asked for. The rate follows from a peak, which differs from run to run.
        found["rate_per_sec"] = None
    return found


def _memory(params: Node) -> dict[str, Value]:
    """The server is named only where it differs, since one option sets both ends."""
    kinds = (params.text(key) for key in ("gpu", "server_gpu"))
    client, server = ("host" if kind in ("", "none") else kind for kind in kinds)
    both = client if client == server else f"client {client}, server {server}"
    found: dict[str, Value] = {"gpu": both, "server_gpu": None}
    if params.text("server_gpu_registration") == params.text("gpu_registration"):
        found["server_gpu_registration"] = None
    return found


def _workload(workload: Node) -> dict[str, Value]:
    own = next((workload.child(k) for k, v in workload.raw.items() if type(v) is dict), workload)
    return {_WORKLOAD_WORDS.get(key, key): _value(own, key) for key in own.raw}


def _value(node: Node, key: str) -> Value:
    value: Value | list[object] | dict[str, object] = node.raw[key]
    if not isinstance(value, list | dict):
        return value
    if key == "dirty" and (share := node.child(key).number("share")) is not None:
        return f"{share * 100:.6g}% a round"
    if key == "dirty" and (rate := node.child(key).number("bytes_per_sec")) is not None:
        return f"{labels.size(rate)}/s"
    return json.dumps(value, sort_keys=True) if value else None


def shared(each: Sequence[Mapping[str, Value]]) -> dict[str, Value]:
    """Those that all have, with one value."""
    firsts = (item for first in each[:1] for item in first.items())
    return {key: value for key, value in firsts if all(one.get(key) == value for one in each)}


def notable(settings: Mapping[str, Value]) -> str:
    return ", ".join(
        labels.setting(key, value)
        for key, value in settings.items()
        if key.endswith("_bytes") or value != _USUAL.get(key, 0)
    )
