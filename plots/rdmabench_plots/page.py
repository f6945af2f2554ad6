"""The self-contained HTML page."""

import base64
import os
import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from . import labels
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
    program = os.environ.get("RDMABENCH") or "rdmabench"
    command = [program, "show", "-", "--format", "html"]
    # The text that was drawn, since the file may be a pipe, or still growing.
    source = report.source.encode()
    try:
        shown = subprocess.run(command, input=source, capture_output=True, timeout=SHOW_SECONDS)
    except OSError as error:
        why = f"cannot be run ({error.strerror})"
    except subprocess.TimeoutExpired:
        why = f"did not answer in {SHOW_SECONDS} s"
    else:
        found = _SECTION.findall(shown.stdout.decode(errors="replace"))
        sections = {name: Markup(html) for name, html in found}
        if shown.returncode == 0 and sections.keys() >= _SECTIONS:
            return Contents(report, sections)
        complaint = shown.stderr.decode(errors="replace").partition("\n")[0]
        why = f"gave none ({complaint[:200] or 'no reason given'})"
    remedy = "put a current rdmabench on the PATH, or name it in RDMABENCH"
    return Contents(report, {}, f"{program} {why}; {remedy}")


def picture(plot: Plot, stem: str, png: bytes, svg: bytes) -> Picture:
    """Embedded as an image, in which an SVG's ids and styles cannot clash with another's."""
    kind, data = ("svg+xml", svg) if len(svg) <= len(png) else ("png", png)
    uri = Markup("data:image/{};base64,{}").format(kind, base64.b64encode(data).decode())
    return Picture(plot.heading, stem, uri)


def render(parts: Sequence[Contents], pictures: Sequence[Picture], left_out: Sequence[Plot]) -> str:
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
