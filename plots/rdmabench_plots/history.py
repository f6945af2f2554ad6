"""What `rdmabench history` found. Nothing is judged here."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from . import labels, program
from .node import Node, ReportError
from .report import Brief, parse_time

SECONDS = 300

# Status 3 says that the newest is worse, and comes with the whole answer.
_ANSWERED = (0, 3)
_WORST_FIRST = {"failed": 0, "worse": 1, "cannot tell": 2, "changed": 3, "steady": 4}


@dataclass(frozen=True)
class Entry:
    report: Brief
    time: datetime
    labels: str

    @property
    def file(self) -> str:
        return self.report.file


@dataclass(frozen=True)
class Point:
    entry: Entry
    value: float
    level: float | None


@dataclass(frozen=True)
class Change:
    ratio: float
    is_worse: bool

    @property
    def text(self) -> str:
        size = f"{self.ratio - 1:+.1%}" if self.ratio < 100 else "over 100 times"
        return f"{size} ({'worse' if self.is_worse else 'better'})"

    @property
    def size(self) -> float:
        return abs(math.log(self.ratio)) if self.ratio else math.inf


@dataclass(frozen=True)
class Step(Change):
    first: Entry
    # In the hosts and the settings, since the report before.
    changes: list[str]


@dataclass(frozen=True)
class Case:
    """One figure of one case."""

    label: str
    metric: str
    verdict: str
    error: str
    points: list[Point]
    steps: list[Step]
    drift: Change | None
    first_bad: Entry | None
    fails: bool

    @property
    def harm(self) -> float:
        changes = filter(None, [*self.steps, self.drift])
        return sum(change.size for change in changes if change.is_worse)


@dataclass(frozen=True)
class History:
    passed: bool
    newest_complete: bool
    threshold: float
    # The oldest first.
    entries: list[Entry]
    left_out: list[str]
    # The worst first.
    cases: list[Case]


def judge(reports: Sequence[Brief]) -> History:
    """Raises `program.NoAnswer` where there is no rdmabench that can."""
    if pipe := next((report for report in reports if report.source), None):
        raise program.NoAnswer(f"{pipe.path} can be read only once; give the reports as files")

    def understand(status: int, output: str) -> History | None:
        try:
            document = json.loads(output)
            usable = status in _ANSWERED and isinstance(document, dict)
            return _history(Node(document, ""), reports) if usable else None
        except (ValueError, LookupError, ReportError):
            return None

    paths = [str(report.path) for report in reports]
    return program.ask(["history", "--format", "json", "--", *paths], understand, SECONDS)


def _history(found: Node, reports: Sequence[Brief]) -> History:
    found.require("passed", "reports", "cases")
    # As rdmabench prints a name that is not UTF-8.
    by_file = {os.fsencode(one.path).decode(errors="replace"): one for one in reports}
    listed = found.children("reports")
    entries = [_entry(one, by_file[one.text("file")]) for one in listed]
    named = {one.text("file"): entry for one, entry in zip(listed, entries, strict=True)}
    cases = [
        _case(one, entries, named.get(one.text("first_bad"))) for one in found.children("cases")
    ]
    return History(
        passed=bool(found.get("passed", bool)),
        newest_complete=found.get("newest_complete", bool) is not False,
        threshold=found.required_number("threshold"),
        entries=entries,
        left_out=[
            f"{one.text('file')}: {one.text('reason')}" for one in found.children("left_out")
        ],
        cases=sorted(cases, key=lambda case: (_WORST_FIRST.get(case.verdict, 5), -case.harm)),
    )


def _entry(entry: Node, report: Brief) -> Entry:
    time = parse_time(entry.text("time"))
    if time is None:
        raise entry.damaged("time", "is not a time")
    return Entry(report, time, labels.pairs(entry.child("labels")))


def _case(case: Node, entries: Sequence[Entry], first_bad: Entry | None) -> Case:
    def entry(node: Node) -> Entry:
        return entries[int(node.required_number("report"))]

    def change(node: Node) -> tuple[float, bool]:
        return node.required_number("ratio"), bool(node.get("is_worse", bool))

    return Case(
        label=case.text("label"),
        metric=case.text("metric"),
        verdict=case.text("verdict").replace("_", " "),
        error=case.text("error"),
        points=[
            Point(entry(one), one.required_number("value"), one.number("level"))
            for one in case.children("points")
        ],
        steps=[
            Step(*change(one), entry(one), list(map(str, one.get("changes", list) or [])))
            for one in case.children("steps")
        ],
        drift=Change(*change(case.child("drift"))) if case.child("drift") else None,
        first_bad=first_bad,
        fails=any(one.text("severity") == "fail" for one in case.children("findings")),
    )
