"""Small reports for the tests."""

import json

from hdrh.histogram import HdrHistogram


def latency(samples, definition="round_trip"):
    histogram = HdrHistogram(1, 3_600_000_000_000, 3)
    for ns, count in samples.items():
        histogram.record_value(ns, count)
    return {"definition": definition, "histogram": histogram.encode().decode()}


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


def report(results, *, emulated=False, **device):
    """The flags go on the server alone, since one end is enough to colour the figures."""
    client = {"role": "client", "hostname": "a", "device": {"name": "dev0"}}
    server = {"role": "server", "hostname": "b", "device": {"name": "dev0"} | device}
    hosts = [client, server | {"emulated": emulated}]
    return {"schema": "rdmabench/1", "complete": True, "hosts": hosts, "results": results}


def save(path, document):
    path.write_text(json.dumps(document, indent=2))
    return path
