"""The self-contained HTML page."""

import base64
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from . import labels, program
from .collection import Collection
from .drawing import Plot
from .report import Report

# Pictures beyond this stay in their own files only.
MAX_EMBEDDED_BYTES = 8 * 2**20
SHOW_SECONDS = 60

_MAX_TEXT_CHARS = 400
_SECTIONS = {"summary", "results", "warnings", "hosts"}
_SECTION = re.compile(r'<section class="(\w+)">\s*<h2>.*?</h2>(.*?)</section>', re.DOTALL)


@dataclass(frozen=True)
class Contents:
    report: Report
    # rdmabench's tables, by section, or why there are none.
    sections: dict[str, Markup]
    why_no_tables: str = ""


@dataclass(frozen=True)
class Picture:
    heading: str
    stem: str
    uri: Markup


def contents(report: Report) -> Contents:
    try:
        # The text that was drawn, since the file may be a pipe, or still growing.
        shown = program.ask(
            ["show", "-", "--format", "html"], _sections, SHOW_SECONDS, report.source
        )
    except program.NoAnswer as why:
        return Contents(report, {}, str(why))
    return Contents(report, shown)


def _sections(status: int, output: str) -> dict[str, Markup] | None:
    sections = {name: Markup(html) for name, html in _SECTION.findall(output)}
    return sections if status == 0 and sections.keys() >= _SECTIONS else None


def picture(plot: Plot, stem: str, png: bytes, svg: bytes) -> Picture:
    """Embedded as an image, in which an SVG's ids and styles cannot clash with another's."""
    kind, data = ("svg+xml", svg) if len(svg) <= len(png) else ("png", png)
    uri = Markup("data:image/{};base64,{}").format(kind, base64.b64encode(data).decode())
    return Picture(plot.heading, stem, uri)


def render(
    parts: Sequence[Contents],
    pictures: Sequence[Picture],
    left_out: Sequence[Plot],
    given: Collection | None = None,
) -> str:
    environment = Environment(
        loader=PackageLoader("rdmabench_plots"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_bounded,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    fitting = sum(size <= MAX_EMBEDDED_BYTES for size in accumulate(len(p.uri) for p in pictures))
    return environment.get_template("report.html").render(
        parts=parts,
        given=given or Collection(),
        labels=labels,
        pictures=pictures[:fitting],
        not_embedded=pictures[fitting:],
        left_out=Counter(plot.subject.name or plot.subject.scenario for plot in left_out),
    )


def _bounded(value: object) -> object:
    """Every text from a report passes here, before it is escaped."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return labels.printable(value[:_MAX_TEXT_CHARS]) + "…" * (len(value) > _MAX_TEXT_CHARS)
