"""Grouping a report's cases into the lines of a picture."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import TypeVar

from . import labels
from .labels import Value
from .measures import CAPACITY, Measure, worth_drawing
from .report import Result
from .settings import shared

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Series:
    """The results behind one line."""

    # What was asked for. Null settings, and those that the tool chose, are absent.
    settings: Mapping[str, Value]
    results: list[Result]

    def describe(self, keys: Iterable[str]) -> str:
        return ", ".join(filter(None, (labels.setting(k, self.settings.get(k)) for k in keys)))

    def values(self, measure: Measure) -> list[float]:
        return [value for value in map(measure.of, self.results) if value is not None]


@dataclass(frozen=True)
class Point:
    """The repeats at one place on the x axis."""

    x: float
    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Subject:
    """The results that may share a picture."""

    scenario: str
    # The user's name for the case; empty for generated names, and for a pool.
    name: str
    results: list[Result]
    # Named cases that sweep nothing are compared with each other, and told apart by name.
    is_pool: bool = False

    @cached_property
    def finals(self) -> list[Result]:
        """Without the steps of searches, and searches that found no rate."""
        return [r for r in self.results if r.scenario != "capacity" or CAPACITY.of(r)]

    @cached_property
    def measures(self) -> list[Measure]:
        return worth_drawing(self.scenario, self.finals)

    def split(
        self, results: Iterable[Result], along: Collection[str] = (), *, latency: bool = False
    ) -> list[Series]:
        """One series for each combination of settings, apart from those on the axes.

        With `latency`, definitions are kept apart too.
        """
        groups: dict[Hashable, Series] = {}
        for result in results:
            asked = {"name": result.name} if self.is_pool else result.asked
            found = {key: value for key, value in asked.items() if key not in along}
            if latency and result.latency:
                found["definition"] = result.latency.text("definition") or "undefined"
            found["report"] = result.report.marked_label
            groups.setdefault(frozenset(found.items()), Series(found, [])).results.append(result)
        return [part for series in groups.values() for part in _cases_apart(series)]

    def measured(self, measure: Measure, along: Collection[str] = ()) -> list[Series]:
        """The series of one figure. An overloaded run has none: it measures its own length."""
        runs = (result for result in self.finals if result.sustained)
        usable = (r for r in runs if measure.of(r) is not None and r.asked.keys() >= set(along))
        return self.split(usable, along, latency=measure.is_latency)


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _cases_apart(series: Series) -> list[Series]:
    """Cases that differ only in something incidental, such as length, are still not repeats."""
    alike: dict[Hashable, dict[int, int]] = {}

    def turn(result: Result) -> int:
        cases = alike.setdefault(frozenset(result.asked.items()), {})
        return cases.setdefault(result.case, len(cases))

    parts = list(group_by(series.results, turn).values())
    if len(parts) == 1:
        return [series]
    incidental = series.results[0].report.incidental
    found = [shared([result.params for result in part]) for part in parts]
    marks = [{k: v for k, v in one.items() if k in incidental and v is not None} for one in found]
    if any(marks.count(mark) > 1 for mark in marks):
        marks = [{"case": part[0].case} for part in parts]
    return [Series({**series.settings, **m}, part) for m, part in zip(marks, parts, strict=True)]


def subjects(results: Iterable[Result]) -> list[Subject]:
    # The pairs of a mesh are not repeats of each other, and its matrices draw them.
    return grouped(one for one in results if one.status == "ok" and not one.child("ends"))


def grouped(results: Iterable[Result]) -> list[Subject]:
    """By scenario and case name, whatever their status."""
    groups = group_by(results, lambda result: (result.scenario, _case_name(result)))
    merged = group_by(
        groups.items(),
        lambda item: (item[0][0], None) if item[0][1] and _is_one_case(item[1]) else item[0],
    )
    return [
        Subject(scenario, members[0][0][1], members[0][1])
        if len(members) == 1
        else Subject(scenario, "", [r for _, found in members for r in found], is_pool=True)
        for (scenario, _), members in merged.items()
    ]


def _is_one_case(results: Sequence[Result]) -> bool:
    cases = {(result.report, result.case, frozenset(result.asked.items())) for result in results}
    return len(cases) == len({result.report for result in results})


def _case_name(result: Result) -> str:
    """Empty for a generated name such as "bw write", so that verbs are drawn together."""
    scenario, _, traffic = result.name.partition(" ")
    op = str(result.params.get("op"))
    is_mix = " " in op and bool(re.fullmatch(r"\S*:\S*|[\w+-]+ \(\d+ rows\)", traffic))
    return "" if scenario == result.scenario and (traffic in ("", op) or is_mix) else result.name


def points(series: Series, along: str, measure: Measure) -> list[Point]:
    repeats: dict[float, list[float]] = {}
    for result in series.results:
        x, y = result.params.get(along), measure.of(result)
        if isinstance(x, int | float) and y is not None:
            repeats.setdefault(x, []).append(y)
    return [Point(x, median(ys), min(ys), max(ys)) for x, ys in sorted(repeats.items())]


def curves_only(series: Sequence[Series], is_curve: Callable[[Series], bool]) -> list[Series]:
    """Without lone points, except those of a report that has nothing else to be compared by."""
    judged = [(one, is_curve(one)) for one in series]
    reports = {one.settings["report"] for one, verdict in judged if verdict}
    if not reports:
        return []
    return [one for one, verdict in judged if verdict or one.settings["report"] not in reports]


def combinations(series: Sequence[Series], keys: Sequence[str]) -> int:
    return len({tuple(one.settings.get(key) for key in keys) for one in series})


def varying(series: Sequence[Series]) -> list[str]:
    """The settings that a reader needs to tell these series apart."""
    keys = dict.fromkeys(key for one in series for key in one.settings)
    found = [k for k in keys if len({one.settings[k] for one in series if k in one.settings}) > 1]
    # A setting that some series merely lack is named only if nothing else separates them.
    distinct = combinations(series, found)
    for key in keys:
        if distinct < len(series) and (more := combinations(series, [*found, key])) > distinct:
            found.append(key)
            distinct = more
    last = {"report": 1, "definition": 2}
    return sorted((key for key in keys if key in found), key=lambda key: last.get(key, 0))
