"""The command line."""

import argparse
import io
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from . import page
from .collection import Collection, gather
from .labels import printable
from .node import ReportError
from .output import PAGE_NAME, write
from .selection import select_all

EXIT_NOT_WRITTEN = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Plot rdmabench reports as PNG and SVG, and write one self-contained "
        "report.html. Several reports are overlaid, and five or more are also drawn by date. "
        "Prints the path of each file written. The page's tables and the steps by date "
        "come from rdmabench: $RDMABENCH, or else the one on the PATH.",
        epilog="Exit status: 0 success; 1 a file could not be written; 2 wrong usage or a bad "
        "report among fewer than five; 130 interrupted.",
    )
    add = parser.add_argument
    add("reports", metavar="REPORT", type=Path, nargs="+", help="written by rdmabench's --json")
    add("--out", metavar="DIR", type=Path, required=True, help="where to write; made if absent")
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _plot(args.reports, args.out)
    except ReportError as error:
        _say(f"error: {error}")
        return EXIT_BAD_INPUT
    except OSError as error:
        _say(f"error: cannot write plots to {args.out}: {error.strerror or error}")
        return EXIT_NOT_WRITTEN
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED


def _plot(paths: Sequence[Path], folder: Path) -> int:
    given = gather(paths)
    if given.why_no_history:
        _say(f"note: there is no plot by date: {given.why_no_history}")
    named = 0
    while True:
        for why in given.left_out[named:]:
            _say(f"warning: left out: {why}")
        named = len(given.left_out)
        try:
            return _write(given, folder)
        except ReportError as error:
            # Some damage shows only when a picture looks at it.
            given.leave_out(error)
            given.fill()


def _write(given: Collection, folder: Path) -> int:
    plots, left_out = select_all(given)
    contents = [page.contents(report) for report in given.tabled]
    if given.overlay_note:
        _say(f"note: {given.overlay_note}")
    # A run with a failed rail is drawn all the same.
    drawn = {result for plot in plots for result in plot.subject.results}
    for one in contents:
        unseen = (result for result in one.report.results if result not in drawn)
        statuses = Counter(result.status for result in unseen if result.status != "ok")
        if statuses:
            counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
            _say(f"note: {one.report.label}: on the page but not plotted: {counts}")
        if not one.sections:
            _say(f"note: {one.report.label}: {PAGE_NAME} has no tables: {one.why_no_tables}")
    if left_out:
        _say(f"note: {len(left_out)} more plots were left out; {PAGE_NAME} says which")
    if not plots:
        _say(f"note: no result has figures to plot; see {PAGE_NAME}")
    for path in write(given, contents, plots, left_out, folder):
        print(printable(str(path)))
    return 0


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)
