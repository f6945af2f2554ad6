"""The kinds of chart. Each picks the results that it can show, and draws one panel of them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from . import histogram, labels, style
from .report import Result
from .series import Panel, Point, Series, points

_MAX_SIZE_TICKS = 8


class Chart(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def along(self) -> str | None:
        """The parameter on the x axis, if it is one."""

    def accepts(self, result: Result) -> bool: ...

    def draw(
        self, axes: Axes, panel: Panel, page: Sequence[Series], styles: Mapping[str, int]
    ) -> None:
        """Draw `panel`, on scales that suit every series in `page`."""

    def note(self, page: Sequence[Series]) -> str:
        """What a reader must know about how the lines were derived."""


@dataclass(frozen=True)
class RateChart:
    """A rate against message size."""

    title: str
    axis_label: str
    measure: Callable[[Result], float | None]
    format: Callable[[float], str]
    logarithmic: bool
    along: str = "size_bytes"

    def accepts(self, result: Result) -> bool:
        # With one message in flight, a rate only restates the latency.
        return (
            result.scenario != "lat"
            and self.measure(result) is not None
            and result.params.get(self.along) is not None
        )

    def draw(
        self, axes: Axes, panel: Panel, page: Sequence[Series], styles: Mapping[str, int]
    ) -> None:
        everything = [point for series in page for point in self._points(series)]
        sizes = sorted({point.x for point in everything})
        low, high = min(p.low for p in everything), max(p.high for p in everything)
        if len(sizes) == 1:
            self._draw_bars(axes, panel, styles)
            axes.set_xlim(0, high * 1.2 or 1)
            axes.set_xlabel(f"{self.axis_label} at {labels.size(sizes[0])}")
            return
        for label, series in panel.lines:
            line, look = self._points(series), style.line(styles[label])
            xs = [point.x for point in line]
            axes.plot(xs, [point.median for point in line], label=label, **look)
            if any(point.low < point.high for point in line):
                lows, highs = [p.low for p in line], [p.high for p in line]
                # A band over one point has no width but that of its edge.
                edge = 4 if len(line) == 1 else 0
                axes.fill_between(xs, lows, highs, color=look["color"], alpha=0.18, linewidth=edge)
        _size_axis(axes, sizes)
        _value_axis(axes, low, high, self.format, self.logarithmic)
        axes.set_ylabel(self.axis_label)

    def note(self, page: Sequence[Series]) -> str:
        repeated = any(len(series.results) > len(self._points(series)) for series in page)
        return "Median of the repeats, with their range from lowest to highest." if repeated else ""

    def _points(self, series: Series) -> list[Point]:
        return points(series, self.along, self.measure)

    def _draw_bars(self, axes: Axes, panel: Panel, styles: Mapping[str, int]) -> None:
        """With one size there is no curve, and lone markers would hide each other."""
        for row, (label, series) in enumerate(panel.lines):
            (point,) = self._points(series)
            axes.barh(row, point.median, height=0.6, color=style.line(styles[label])["color"])
            if point.low < point.high:
                axes.hlines(row, point.low, point.high, color=style.MUTED, linewidth=2)
            text = self.format(point.median)
            axes.annotate(text, (point.high, row), (5, 0), textcoords="offset points", va="center")
        rows = len(panel.lines)
        axes.set_yticks(range(rows), [labels.wrapped(label, 28) for label, _ in panel.lines])
        margin = max(0.6, (5 - rows) / 2)
        axes.set_ylim(rows - 1 + margin, -margin)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: self.format(value)))
        axes.grid(visible=False, axis="y")


class PercentileChart:
    """Latency by percentile, from the merged histograms of the repeats."""

    title = "Latency"
    along = None

    def accepts(self, result: Result) -> bool:
        return result.latency is not None

    def draw(
        self, axes: Axes, panel: Panel, page: Sequence[Series], styles: Mapping[str, int]
    ) -> None:
        for label, series in panel.lines:
            xs, ys = histogram.percentile_steps(histogram.merge(_histograms(series)))
            look = style.line(styles[label])
            axes.plot(xs, ys, drawstyle="steps-post", markevery=_marked(xs), label=label, **look)
        samples = max(sum(sum(one.values()) for one in _histograms(series)) for series in page)
        everything = [one for series in page for one in _histograms(series)]
        _percentile_axis(axes, samples)
        low, high = min(map(min, everything)), max(map(max, everything))
        _value_axis(axes, low, high, labels.duration, logarithmic=True)
        definitions = {series.describe(["definition"]) for _, series in panel.lines}
        axes.set_ylabel(f"Latency, {definitions.pop()}" if len(definitions) == 1 else "Latency")

    def note(self, page: Sequence[Series]) -> str:
        repeated = any(len(series.results) > 1 for series in page)
        merged = " The histograms of repeats are merged." if repeated else ""
        return f"Each line ends at its slowest sample.{merged}"


CHARTS: tuple[Chart, ...] = (
    RateChart("Bandwidth", "Bandwidth (Gb/s)", lambda r: r.gbits_per_sec, labels.number, False),
    RateChart(
        "Message rate", "Messages per second", lambda r: r.messages_per_sec, labels.count, True
    ),
    PercentileChart(),
)


def _histograms(series: Series) -> list[histogram.Histogram]:
    return [result.latency.histogram for result in series.results if result.latency]


def _marked(xs: Sequence[float]) -> list[int]:
    """A marker at the median, at each further nine, and at the end."""
    places = [2, *(10**nines for nines in range(1, math.ceil(math.log10(xs[-1]))))]
    return sorted({min(bisect_left(xs, x), len(xs) - 1) for x in [*places, xs[-1]]})


def _size_axis(axes: Axes, sizes: Sequence[float]) -> None:
    # Logarithmic, but with room for the empty message.
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    octaves = [math.log2(max(size, 0.5)) for size in sizes]
    span = octaves[-1] - octaves[0]
    # Label measured sizes, from the largest down, as closely as the labels fit.
    ticks, previous = [], math.inf
    for size, octave in zip(reversed(sizes), reversed(octaves), strict=True):
        if previous - octave >= span / _MAX_SIZE_TICKS:
            ticks.append(size)
            previous = octave
    axes.set_xticks(ticks, [labels.size(tick) for tick in ticks])
    axes.set_xticks(sizes, minor=True)
    margin = 2 ** (span * 0.03)
    axes.set_xlim(sizes[0] / margin or -0.3, sizes[-1] * margin)
    axes.set_xlabel("Message size")


def _percentile_axis(axes: Axes, samples: int) -> None:
    axes.set_xscale("log")
    nines = max(2, math.ceil(math.log10(samples)))
    # Labels grow with each nine, so a long axis keeps every second one.
    shown = range(1, nines + 1) if nines <= 6 else range(2, nines + 1, 2)
    ticks = {2: "50"} | {10**n: f"{100 - 100 / 10**n:.{max(0, n - 2)}f}" for n in shown}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    axes.set_xlim(0.9, max(samples, 100) * 1.4)
    axes.set_xlabel("Percentile (%)")


def _value_axis(
    axes: Axes, low: float, high: float, text: Callable[[float], str], logarithmic: bool
) -> None:
    """From zero, unless a log scale is allowed and the values span more than a decade."""
    if logarithmic and low > 0 and high > 10 * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.3, high * 1.3)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, high * 1.08 or 1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
