"""Latency histograms: decoding, merging and the percentile curve."""

import base64
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from hdrh.histogram import HdrHistogram

# Samples by latency in ns. Sparse, since a decoded HDR histogram takes about 260 KiB.
Histogram = Mapping[int, int]

_MALFORMED = "not a deflated, base64 HdrHistogram V2"
# A cookie and a length come before the deflated part.
_HEADER_BYTES = 8


def check(text: str) -> None:
    """Catch damage by the deflate checksum, at a small part of the cost of decoding."""
    try:
        data = base64.b64decode(text)
        zlib.decompress(data[_HEADER_BYTES:])
    except (ValueError, zlib.error) as error:
        raise ValueError(_MALFORMED) from error
    if not text.startswith("HIST"):
        raise ValueError(_MALFORMED)


def decode(text: str) -> Histogram:
    """Read a deflated, base64 HdrHistogram V2; each bucket counts at its highest value."""
    try:
        hdr = HdrHistogram.decode(text)
        return {
            hdr.get_highest_equivalent_value(hdr.get_value_from_index(index)): hdr.counts[index]
            for index in np.flatnonzero(np.ctypeslib.as_array(hdr.counts)).tolist()
        }
    except Exception as error:  # hdrh's errors share no narrower base class.
        raise ValueError(_MALFORMED) from error


def merge(histograms: Iterable[Histogram]) -> Histogram:
    merged: Counter[int] = Counter()
    for histogram in histograms:
        merged.update(histogram)
    return merged


def percentile_steps(histogram: Histogram) -> tuple[list[float], list[int]]:
    """Each latency, and the 1 / (1 - quantile) at which it starts.

    That scale puts p90 at 10 and p99 at 100. The curve ends with the maximum, at no higher a
    percentile than the number of samples supports.
    """
    total = remaining = sum(histogram.values())
    latencies = sorted(histogram)
    starts = []
    for latency in latencies:
        starts.append(total / remaining)
        remaining -= histogram[latency]
    if starts and starts[-1] < total:
        starts.append(total)
        latencies.append(latencies[-1])
    return starts, latencies
