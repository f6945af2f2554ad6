"""Latency histograms: decoding, merging and the percentile curve."""

import base64
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import accumulate

import numpy as np
from hdrh.histogram import HdrHistogram

from .node import Node

# Samples by latency in ns. Sparse, since a decoded HDR histogram takes about 260 KiB.
Histogram = Mapping[int, int]

_MALFORMED = "is not a deflated, base64 HdrHistogram V2"
# A cookie and a length come before the deflated part.
_HEADER_BYTES = 8


def check(latency: Node) -> None:
    """Catch damage by the deflate checksum, at a small part of the cost of decoding."""
    text = latency.text("histogram")
    with suppress(ValueError, zlib.error):
        if text.startswith("HIST") and zlib.decompress(base64.b64decode(text)[_HEADER_BYTES:]):
            return
    raise latency.damaged("histogram", _MALFORMED)


def is_in(latency: Node) -> bool:
    return bool(latency.text("histogram")) and latency.number("count") != 0


def merge(latencies: Iterable[Node]) -> Histogram:
    merged: Counter[int] = Counter()
    for latency in filter(is_in, latencies):
        try:
            merged.update(_decode(latency.text("histogram")))
        except Exception as error:  # hdrh's errors share no narrower base class.
            raise latency.damaged("histogram", _MALFORMED) from error
    return merged


@cache
def _decode(text: str) -> Histogram:
    """Each bucket counts at its highest value."""
    hdr = HdrHistogram.decode(text)
    return {
        hdr.get_highest_equivalent_value(hdr.get_value_from_index(index)): hdr.counts[index]
        for index in np.flatnonzero(np.ctypeslib.as_array(hdr.counts)).tolist()
    }


def percentile_steps(histogram: Histogram) -> tuple[list[float], list[int]]:
    """Each latency, and the 1 / (1 - quantile) at which it starts.

    That scale puts p90 at 10 and p99 at 100. The curve ends with the maximum, at no higher a
    percentile than the number of samples supports.
    """
    total, latencies = sum(histogram.values()), sorted(histogram)
    faster = accumulate((histogram[latency] for latency in latencies), initial=0)
    starts = [total / (total - count) for count in faster if count < total]
    if starts and starts[-1] < total:
        starts.append(total)
        latencies.append(latencies[-1])
    return starts, latencies
