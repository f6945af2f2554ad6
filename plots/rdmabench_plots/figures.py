"""Whole pictures: a chart's panels, with heading, legend and caveats."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import labels, style
from .charts import CHARTS, Chart
from .report import Result
from .series import MAX_LINES, Panel, Series, arrange, by_subject, split, varying

_SCENARIOS = {"lat": "one message at a time", "bw": "full queue"}
# Named under the title when every line shares them.
_KEY_SETTINGS = ("op", "transport", "size_bytes", "depth", "signal_every", "mtu_bytes")
_DEFAULTS = {
    "post_list": 1,
    "qps": 1,
    "threads": 1,
    "bidirectional": 0,
    "verify": 0,
    "wait": "poll",
}
_MARGIN_INCHES = 0.15


@dataclass(frozen=True)
class Picture:
    # May hold users' text, so it is not yet a file name.
    name_parts: tuple[str, ...]
    figure: Figure


def pictures(results: Iterable[Result]) -> Iterator[Picture]:
    """Every picture that the results allow. Use it inside `style.applied()`."""
    for (scenario, case), members in by_subject(results).items():
        for chart in CHARTS:
            series = split(filter(chart.accepts, members), chart.along)
            pages = arrange(series) if series else []
            for number, panels in enumerate(pages, start=1):
                title = f"{chart.title}, {_SCENARIOS.get(scenario, scenario)}"
                parts: tuple[str, ...] = (scenario, case, chart.title)
                if case:
                    title += f": {case}"
                if len(pages) > 1:
                    title += f" ({number} of {len(pages)})"
                    parts += (str(number),)
                yield Picture(parts, _figure(chart, title, panels, _shared_settings(series, chart)))


def _figure(chart: Chart, title: str, panels: Sequence[Panel], settings: str) -> Figure:
    page = [series for panel in panels for _, series in panel.lines]
    names = list(dict.fromkeys(label for panel in panels for label, _ in panel.lines))
    # Panels that repeat the same lines share a legend and scales; others have their own.
    one_legend = len(names) <= MAX_LINES
    columns = 1 if len(panels) == 1 else 2 if len(panels) in (2, 4, 8) else 3
    rows = math.ceil(len(panels) / columns)
    width = 9.5 if columns == 1 else columns * (5.4 if one_legend else 6.4) + 1
    figure = Figure(figsize=(width, 5.8 if columns == 1 else 3.4 * rows + 1.4))

    origins = dict.fromkeys(result.origin for series in page for result in series.results)
    caveats = ", ".join(dict.fromkeys(caveat for origin in origins for caveat in origin.caveats))
    hosts = "; ".join(dict.fromkeys(origin.hosts for origin in origins))
    unfinished = "" if all(origin.complete for origin in origins) else "The run did not finish."
    scales = "" if one_legend else "Each panel has its own scale."
    subset = "" if all(origin.caveats for origin in origins) else " where marked"
    top = _heading(
        figure,
        [
            (title, 14, "bold", "black"),
            (caveats and f"Not hardware figures{subset}: {caveats}", 10, "bold", style.CAVEAT),
            ("  ·  ".join(filter(None, [hosts, settings])), 9, "normal", style.MUTED),
            (
                " ".join(filter(None, [chart.note(page), scales, unfinished])),
                9,
                "normal",
                style.MUTED,
            ),
        ],
    )
    figure.set_layout_engine("constrained", rect=(0, 0, 1, top), w_pad=0.12, h_pad=0.1)

    for place, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, place)
        styled = names if one_legend else [label for label, _ in panel.lines]
        scaled = page if one_legend else [series for _, series in panel.lines]
        chart.draw(axes, panel, scaled, {label: index for index, label in enumerate(styled)})
        axes.set_title(labels.wrapped(panel.title, 50))
        if not one_legend:
            _legend(axes, [axes])
    if one_legend:
        _legend(figure.axes[columns - 1], figure.axes)
    return figure


def _heading(figure: Figure, lines: Iterable[tuple[str, float, str, str]]) -> float:
    """Write (text, size, weight, colour) lines; return the share of the height left below."""
    width, height = figure.get_size_inches()
    y = height - _MARGIN_INCHES
    for text, size, weight, colour in lines:
        if text:
            # Roughly a character's width, as a share of the font size.
            advance = 0.66 if weight == "bold" else 0.56
            block = labels.wrapped(text, int(width * 72 / (size * advance)))
            place = _MARGIN_INCHES / width, y / height
            figure.text(*place, block, size=size, weight=weight, color=colour, va="top")
            y -= (block.count("\n") + 1.25) * size * 1.25 / 72
    return float(y / height)


def _legend(beside: Axes, panels: Iterable[Axes]) -> None:
    """Outside the panel, where it hides no data."""
    lines = {str(line.get_label()): line for axes in panels for line in axes.lines}
    if lines:
        texts = [labels.wrapped(label, 32) for label in lines]
        beside.legend(lines.values(), texts, loc="upper left", bbox_to_anchor=(1, 1))


def _shared_settings(series: Sequence[Series], chart: Chart) -> str:
    results = [result for one in series for result in one.results]
    elsewhere = {chart.along, *varying(series)}
    shared = []
    for key in (*_KEY_SETTINGS, *_DEFAULTS):
        values = {result.params.get(key) for result in results}
        if key not in elsewhere and len(values) == 1 and values != {_DEFAULTS.get(key)}:
            shared.append(labels.setting(key, values.pop()))
    return ", ".join(filter(None, shared))
