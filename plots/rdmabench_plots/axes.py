"""Scales, ticks and labels that charts share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from . import labels
from .layout import Panel

_MAX_TICKS = 7


@dataclass(frozen=True)
class Parameter:
    """A setting that can be swept along an axis."""

    key: str
    title: str
    axis_label: str

    def tick(self, value: float) -> str:
        return labels.size(value) if self.key.endswith("_bytes") else f"{value:.0f}"


PARAMETERS = (
    Parameter("size_bytes", "size", "Message size"),
    Parameter("depth", "depth", "Depth (messages outstanding)"),
    Parameter("signal_every", "signaling", "Signaling (messages per completion)"),
    Parameter("mtu_bytes", "MTU", "MTU"),
    Parameter("qps", "queue pairs", "Queue pairs per thread"),
    Parameter("threads", "threads", "Threads"),
    Parameter("post_list", "post list", "Post list (requests per doorbell)"),
    Parameter("inline_bytes", "inline limit", "Largest inline message"),
    Parameter("working_set_bytes", "working set", "Working set"),
    Parameter("regions", "regions", "Memory regions"),
    Parameter("tokens", "tokens", "Tokens"),
    Parameter("page_tokens", "page", "Tokens in a page"),
    Parameter("tp", "TP", "Tensor parallelism"),
    Parameter("requests", "requests", "Requests at once"),
)


def parameter_axis(axes: Axes, parameter: Parameter, values: Sequence[float]) -> None:
    """Logarithmic, but with room for zero. `values` are ascending."""
    linear = min((value for value in values if value), default=1) / (1 if values[0] == 0 else 2)
    axes.set_xscale("symlog", base=2, linthresh=linear, linscale=0.5)
    octaves = [math.log2(value or linear / 2) for value in values]
    span = octaves[-1] - octaves[0]
    # Label measured values, from the largest down, as closely as the labels fit.
    ticks, previous = [], math.inf
    for value, octave in zip(reversed(values), reversed(octaves), strict=True):
        if previous - octave >= span / _MAX_TICKS:
            ticks.append(value)
            previous = octave
    axes.set_xticks(ticks, [parameter.tick(tick) for tick in ticks])
    axes.set_xticks(values if len(values) < 40 else [], minor=True)
    margin = 2 ** (span * 0.03 or 0.5)
    axes.set_xlim(values[0] / margin or -0.1 * linear, values[-1] * margin or linear)
    axes.set_xlabel(parameter.axis_label)


def value_axis(
    axes: Axes, values: Sequence[float], text: Callable[[float], str], logarithmic: bool = True
) -> None:
    """From zero, unless a log scale is allowed and the values span more than a decade."""
    low, high = min(values, default=0), max(values, default=0)
    if logarithmic and low > 0 and high > 10 * low:
        axes.set_yscale("log")
        axes.set_ylim(low / 1.4, high * 1.4)
    else:
        axes.set_ylim(0, high * 1.08 or 1)
    value_ticks(axes.yaxis, low, high, text)


def value_ticks(axis: Axis, low: float, high: float, text: Callable[[float], str]) -> None:
    """For a value axis or a colour bar, once its scale is set."""
    if axis.get_scale() == "log":
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))


def linear_x_axis(axes: Axes, label: str, text: Callable[[float], str]) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axes.set_xlabel(label)


def percentile_axis(axes: Axes, samples: int) -> None:
    axes.set_xscale("log")
    nines = max(2, math.ceil(math.log10(max(samples, 1))))
    # Labels grow with each nine, so a long axis keeps every second one.
    shown = range(1, nines + 1) if nines <= 6 else range(2, nines + 1, 2)
    ticks = {2: "50"} | {10**n: f"{100 - 100 / 10**n:.{max(0, n - 2)}f}" for n in shown}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xticks([], minor=True)
    axes.set_xlim(0.9, max(samples, 100) * 1.4)
    axes.set_xlabel("Percentile (%)")


def row_axis(axes: Axes, panel: Panel) -> None:
    rows = len(panel.lines)
    axes.set_yticks(range(rows), [labels.wrapped(label, 46, 2) for label, _ in panel.lines])
    axes.set_ylim(rows - 0.4, -0.6)
    axes.grid(visible=False, axis="y")


def write_cell(axes: Axes, column: int, row: int, text: str, size: float, is_light: bool) -> None:
    ink = "black" if is_light else "white"
    axes.text(column, row, text, ha="center", va="center", size=size, color=ink)


def defined(label: str, panel: Panel) -> str:
    """An axis label with the panel's latency definition. Several are named line by line."""
    found = {series.describe(["definition"]) for _, series in panel.lines} - {""}
    if len(found) > 1:
        return f"{label}\n(definitions differ)"
    return f"{label}\n({labels.wrapped(found.pop(), 32, 1)})" if found else label
