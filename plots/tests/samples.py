"""Small reports for the tests."""

import json
from pathlib import Path

from hdrh.histogram import HdrHistogram

ROOT = Path(__file__).parents[2]


def released(name):
    return json.loads((ROOT / "tests/fixtures" / f"{name}.json").read_text("utf-8"))


def latency(samples, definition="round_trip"):
    histogram = HdrHistogram(1, 3_600_000_000_000, 3)
    for ns, count in samples.items():
        histogram.record_value(ns, count)
    figures = {f"p{p}_ns": histogram.get_value_at_percentile(p) for p in (50, 99) if samples}
    encoded = histogram.encode().decode()
    return {
        "definition": definition,
        "count": sum(samples.values()),
        "histogram": encoded,
    } | figures


def result(scenario="bw", *, name=None, status="ok", gbits=10.0, latency=None, chosen=(), **params):
    params = {"op": "write", "transport": "rc", "size_bytes": 4096, "depth": 128} | params
    return {
        "name": name or f"{scenario} {params['op']}",
        "scenario": scenario,
        "status": status,
        "params": params,
        "chosen": list(chosen),
        "gbits_per_sec": gbits,
        "messages_per_sec": gbits and gbits * 1e9 / 8 / max(params["size_bytes"], 1),
        "latency": latency,
    }


SLO = [{"metric": "p99", "relation": "<=", "bound": 5000.0}]


def offered(rate, p99, scenario="load", sustained=True, **params):
    figures = {"definition": "due_to_completion", "p50_ns": p99 // 2, "p99_ns": p99}
    load = {"offered_per_sec": rate, "sustained": sustained, "parts": []}
    return result(scenario, rate_per_sec=rate, latency=figures, **params) | {"load": load}


def search(answer, **params):
    steps = [(100, 2000, True), (400, 9000, False), (200, 3000, True), (200, 4000, True)]
    results = [
        offered(rate, p99, "capacity", sustained, slo=SLO, seed=seed, **params)
        for seed, (rate, p99, sustained) in enumerate(steps)
    ]
    results[-1]["capacity"] = {"slo": SLO, "max_rate_per_sec": answer, "peak_per_sec": 450}
    return results


def report(results, *, emulated=False, **device):
    """The flags go on the server alone, since one end is enough to colour the figures."""
    client = {"role": "client", "hostname": "a", "device": {"name": "dev0"}}
    server = {"role": "server", "hostname": "b", "device": {"name": "dev0"} | device}
    hosts = [client, server | {"emulated": emulated}]
    return {"schema": "rdmabench/1", "complete": True, "hosts": hosts, "results": results}


def save(path, document):
    path.write_text(json.dumps(document, indent=2))
    return path
