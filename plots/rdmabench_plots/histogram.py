"""Latency histograms: decoding, merging and the percentile curve."""

from collections import Counter
from collections.abc import Iterable, Mapping

from hdrh.histogram import HdrHistogram

# Samples by latency in ns. Sparse, since a decoded HDR histogram takes about 260 KiB.
Histogram = Mapping[int, int]


def decode(text: str) -> Histogram:
    """Read a deflated, base64 HdrHistogram V2; each bucket counts at its highest value."""
    try:
        hdr = HdrHistogram.decode(text)
        return {
            hdr.get_highest_equivalent_value(hdr.get_value_from_index(index)): count
            for index, count in enumerate(hdr.counts[:])
            if count
        }
    except Exception as error:  # hdrh's errors share no narrower base class.
        raise ValueError("not a deflated, base64 HdrHistogram V2") from error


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
