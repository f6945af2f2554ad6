"""Grouping results into series, series into panels, and panels into pages."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from . import labels
from .report import Result, Value

MAX_LINES = 7
MAX_PANELS = 12

# Where and for how long a case ran, rather than what it measured.
_INCIDENTAL = {"cpus", "server_cpus", "iters", "duration_ns", "warmup_iters", "warmup_ns"}

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Series:
    """The results behind one line."""

    # What was asked for. Settings that the tool chose are absent.
    settings: Mapping[str, Value]
    results: list[Result]

    def describe(self, keys: Iterable[str]) -> str:
        return ", ".join(filter(None, map(self._describe, keys)))

    def _describe(self, key: str) -> str:
        if key in self.settings:
            return labels.setting(key, self.settings[key])
        used = {result.params.get(key) for result in self.results}
        return labels.setting(key, used.pop() if len(used) == 1 else "auto")


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[tuple[str, Series]]


@dataclass(frozen=True)
class Point:
    """The repeats at one place on the x axis."""

    x: float
    median: float
    low: float
    high: float


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_subject(results: Iterable[Result]) -> dict[tuple[str, str], list[Result]]:
    """The results that may share a picture, by scenario and the user's name for the case."""
    return group_by(results, lambda result: (result.scenario, _case_name(result)))


def _case_name(result: Result) -> str:
    """Empty for a generated name such as "bw write", so that verbs are drawn together."""
    scenario, _, ops = result.name.partition(" ")
    op = result.params.get("op")
    generated = scenario == result.scenario and (not ops or op in re.split(r", ?", ops))
    return "" if generated else result.name


def split(results: Iterable[Result], along: str | None) -> list[Series]:
    """One series for each combination of settings, apart from the one on the x axis.

    With `along` None the series are latency distributions, each of one definition.
    """
    groups = group_by(results, lambda result: frozenset(_settings(result, along).items()))
    return [Series(_settings(members[0], along), members) for members in groups.values()]


def _settings(result: Result, along: str | None) -> dict[str, Value]:
    ignored = _INCIDENTAL | result.chosen | {along}
    settings: dict[str, Value] = {
        key: value
        for key, value in result.params.items()
        if key not in ignored and value is not None
    }
    if along is None and result.latency:
        settings["definition"] = result.latency.definition
    origin = result.origin
    caveats = f" ({', '.join(origin.caveats)})" if origin.caveats else ""
    settings["report"] = origin.label + caveats
    return settings


def points(series: Series, along: str, measure: Callable[[Result], float | None]) -> list[Point]:
    repeats: dict[float, list[float]] = {}
    for result in series.results:
        x, y = result.params.get(along), measure(result)
        if isinstance(x, int | float) and y is not None:
            repeats.setdefault(x, []).append(y)
    return [Point(x, median(ys), min(ys), max(ys)) for x, ys in sorted(repeats.items())]


def _combinations(series: Sequence[Series], keys: Sequence[str]) -> int:
    return len({tuple(one.settings.get(key) for key in keys) for one in series})


def varying(series: Sequence[Series]) -> list[str]:
    """The settings that differ between these series."""
    keys = dict.fromkeys(key for one in series for key in one.settings if key != "report")
    found = [key for key in keys if _combinations(series, [key]) > 1]
    setups = {(one.results[0].origin.hosts, one.results[0].origin.caveats) for one in series}
    # A file's name is noise unless nothing else tells the lines, or their hardware, apart.
    if len(setups) > 1 or _combinations(series, found) < len(series):
        found.append("report")
    return found


def arrange(series: Sequence[Series]) -> list[list[Panel]]:
    """Pages of panels, with few enough lines in each panel to tell them apart."""
    keys = varying(series)
    line_keys = _line_keys(series, keys)
    panel_keys = [key for key in keys if key not in line_keys]
    groups = group_by(
        _ordered(series, panel_keys + line_keys),
        lambda one: tuple(one.settings.get(key) for key in panel_keys),
    )
    panels = [
        Panel(
            Series(part[0].settings, [r for one in part for r in one.results]).describe(panel_keys),
            [(one.describe(line_keys or ["op"]) or "default", one) for one in part],
        )
        for members in groups.values()
        for part in _even_parts(members, MAX_LINES)
    ]
    return _even_parts(panels, MAX_PANELS)


def _line_keys(series: Sequence[Series], keys: Sequence[str]) -> list[str]:
    """The settings that vary within a panel; the others vary between panels."""
    if len(series) <= MAX_LINES:
        return list(keys)
    # Reports are there to be compared, and verbs make the most natural panels.
    preferred = sorted(
        (key for key in keys if key != "definition"),
        key=lambda key: (key != "report", key == "op", -_combinations(series, [key])),
    )
    taken = preferred[:1]
    for key in preferred[1:]:
        if _combinations(series, [*taken, key]) <= MAX_LINES:
            taken.append(key)
    if "op" in taken:
        taken.append("definition")
    return [key for key in keys if key in taken]


def _ordered(series: Sequence[Series], keys: Sequence[str]) -> list[Series]:
    """Numbers ascending, and words in the order in which they were run."""
    seen = {key: list(dict.fromkeys(one.settings.get(key) for one in series)) for key in keys}

    def rank(key: str, value: Value) -> tuple[bool, float]:
        if isinstance(value, int | float):
            return False, value
        return True, seen[key].index(value)

    return sorted(series, key=lambda one: [rank(key, one.settings.get(key)) for key in keys])


def _even_parts(items: list[T], limit: int) -> list[list[T]]:
    length = math.ceil(len(items) / math.ceil(len(items) / limit))
    return [items[start : start + length] for start in range(0, len(items), length)]
