"""The self-contained HTML page."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from . import labels, listing, summary, workload_tables
from .drawing import Plot
from .model import Report

# Pictures beyond this stay in their own files only.
MAX_EMBEDDED_BYTES = 8 * 2**20

_MAX_TEXT_CHARS = 400
_MAX_NAMED = 20


@dataclass(frozen=True)
class Picture:
    heading: str
    stem: str
    uri: Markup


def picture(plot: Plot, stem: str, png: bytes, svg: bytes) -> Picture:
    """Embedded as an image, in which an SVG's ids and styles cannot clash with another's."""
    kind, data = ("svg+xml", svg) if len(svg) <= len(png) else ("png", png)
    uri = Markup("data:image/{};base64,{}").format(kind, base64.b64encode(data).decode())
    return Picture(plot.heading, stem, uri)


def render(reports: Sequence[Report], pictures: Sequence[Picture], left_out: Sequence[Plot]) -> str:
    environment = Environment(
        loader=PackageLoader("rdmabench_plots"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_bounded,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    embedded, size = [], 0
    for one in pictures:
        size += len(one.uri)
        if size <= MAX_EMBEDDED_BYTES:
            embedded.append(one)
    undrawn = Counter(plot.subject.name or plot.subject.scenario for plot in left_out)
    return environment.get_template("report.html").render(
        title=", ".join(report.origin.label for report in reports),
        reports=reports,
        counts=[summary.counts(report.results) for report in reports],
        summary=summary.tables(reports),
        pictures=embedded,
        not_embedded=pictures[len(embedded) :],
        left_out=len(left_out),
        undrawn=list(undrawn.items())[:_MAX_NAMED],
        unnamed=max(0, len(undrawn) - _MAX_NAMED),
        results=[*listing.result_tables(reports), workload_tables.phase_table(reports)],
        warnings=listing.warning_table(reports),
        hosts=[listing.host_table(report) for report in reports],
    )


def _bounded(value: object) -> object:
    """Every text from a report passes here, before it is escaped."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return labels.printable(value[:_MAX_TEXT_CHARS]) + "…" * (len(value) > _MAX_TEXT_CHARS)
