"""Reading one entry of a report's `results`."""

import json

from . import histogram, labels
from .fields import Fields
from .model import (
    Capacity,
    Interval,
    Latency,
    Limit,
    Load,
    Member,
    Miss,
    Origin,
    Part,
    Phase,
    Result,
    Value,
)
from .workloads import workload_settings

# Labels start with these, in whatever order the file has its keys.
_LEADING = ("op", "transport", "size_bytes", "depth")
# These may end up on an axis.
_NUMERIC = ("depth", "signal_every", "post_list", "qps", "threads", "rate_per_sec")


def read_result(entry: Fields, origin: Origin, file: str) -> Result:
    entry.required("params", dict)
    scenario = entry.required("scenario", str)
    verdicts = [(one, one.optional("met", bool)) for one in entry.children("expectations")]
    details = entry.child("details")
    return Result(
        origin=origin,
        name=entry.text("name") or scenario,
        scenario=scenario,
        repeat=int(entry.number("repeat") or 1),
        case=int(entry.number("case") or 0),
        ends=_ends(entry.child("ends")),
        status=entry.required("status", str),
        error=entry.text("error"),
        params=_params(entry.child("params")),
        chosen=frozenset(map(str, entry.optional("chosen", list) or [])),
        slo=_slo(entry.child("params")),
        gbits_per_sec=entry.number("gbits_per_sec"),
        messages_per_sec=entry.number("messages_per_sec"),
        lost_messages=entry.number("lost_messages"),
        verified=entry.optional("verified", bool),
        latency=_latency(entry.child("latency"), file),
        intervals=[found for one in entry.children("intervals") if (found := _interval(one))],
        load=_load(entry.child("load"), file),
        capacity=_capacity(entry.child("capacity")),
        limits_met=sum(met is True for _, met in verdicts),
        misses=[Miss(_limit(one), one.number("measured")) for one, met in verdicts if met is False],
        warnings=[(one.text("code"), one.text("message")) for one in entry.children("warnings")],
        phases=[_phase(one, file) for one in details.children("phases")],
        downtime_ns=details.number("downtime_ns"),
        converged=details.optional("converged", bool),
        lost_replicas=_lost_replicas(details),
        is_imported=bool(details.text("imported_from")),
        details=details.raw,
    )


def _ends(entry: Fields) -> tuple[Member, Member] | None:
    if not entry.raw:
        return None
    ends = map(entry.child, ("client", "server"))
    client, server = (Member(end.whole("rank"), end.text("hostname")) for end in ends)
    return client, server


def _phase(entry: Fields, file: str) -> Phase:
    return Phase(
        entry.required("name", str),
        entry.number("elapsed_ns"),
        entry.number("pages"),
        entry.number("gbits_per_sec"),
        _latency(entry.child("latency"), file),
    )


def _lost_replicas(details: Fields) -> list[int]:
    lost = details.optional("lost_replicas", list) or []
    if any(type(number) is not int for number in lost):
        raise ValueError(f"{details.where}.lost_replicas should be a list of whole numbers")
    return lost


def _params(entry: Fields) -> dict[str, Value]:
    """Flat and hashable, so that settings can be compared and used as keys."""
    params: dict[str, Value] = dict.fromkeys(_LEADING)
    workload = workload_settings(entry)
    params |= workload
    for key, value in entry.raw.items():
        if key in _NUMERIC or key.endswith("_bytes"):
            entry.number(key)
        if isinstance(value, list | dict):
            value = json.dumps(value, sort_keys=True) if value else None
        params[key] = value
    params |= workload | {"workload": None}
    params["slo"] = labels.limits(_slo(entry)) or None
    if mix := entry.children("mix"):
        # A mix's own `op` and `size_bytes` describe only one of its parts.
        params |= {"op": " + ".join(map(_part_label, mix)), "size_bytes": None, "mix": None}
    return params


def _part_label(entry: Fields) -> str:
    size, weight = entry.number("size_bytes") or 0, entry.number("weight") or 1
    return f"{weight:.0f}\N{MULTIPLICATION SIGN} {entry.text('op')} {labels.size(size)}"


def _latency(entry: Fields, file: str) -> Latency | None:
    if not entry.raw:
        return None
    encoded = entry.text("histogram")
    try:
        if encoded:
            histogram.check(encoded)
    except ValueError as error:
        raise ValueError(f"{entry.where}.histogram is {error}") from error
    figures = {name: entry.number(f"{name}_ns") for name in labels.LATENCY_METRICS}
    return Latency(
        definition=entry.text("definition") or "undefined",
        figures={name: ns for name, ns in figures.items() if ns is not None},
        samples=entry.number("count"),
        encoded=encoded if encoded and entry.number("count") != 0 else None,
        where=f"{file}: {entry.where}",
    )


def _interval(entry: Fields) -> Interval | None:
    start, elapsed = entry.number("start_ns"), entry.number("elapsed_ns")
    messages, gbits = entry.number("messages"), entry.number("gbits_per_sec")
    if start is None or not elapsed or messages is None or gbits is None:
        return None
    return Interval(start, elapsed, messages, gbits)


def _load(entry: Fields, file: str) -> Load | None:
    if not entry.raw:
        return None
    parts = [
        Part(
            _part_label(part),
            part.number("gbits_per_sec"),
            part.number("messages_per_sec"),
            _latency(part.child("latency"), file),
        )
        for part in entry.children("parts")
    ]
    sustained = entry.optional("sustained", bool) is not False
    return Load(entry.number("offered_per_sec"), sustained, parts)


def _capacity(entry: Fields) -> Capacity | None:
    figures = map(entry.number, ("max_rate_per_sec", "max_gbits_per_sec", "peak_per_sec"))
    return Capacity(_slo(entry), *figures) if entry.raw else None


def _slo(entry: Fields) -> list[Limit]:
    return [_limit(one) for one in entry.children("slo")]


def _limit(entry: Fields) -> Limit:
    bound = entry.number("bound")
    if bound is None:
        raise ValueError(f"{entry.where}.bound is missing")
    return Limit(entry.required("metric", str), entry.required("relation", str), bound)
