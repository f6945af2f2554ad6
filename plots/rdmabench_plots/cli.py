"""The command line."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .labels import printable
from .output import write_plots
from .report import ReportError, read_reports

EXIT_NOT_WRITTEN = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Plot rdmabench reports as PNG and SVG: bandwidth and message rate against "
        "size, and latency by percentile. Prints the path of each file written.",
        epilog="Exit status: 0 success; 1 a plot could not be written; 2 wrong usage, a bad "
        "report, or nothing to plot.",
    )
    parser.add_argument(
        "reports", metavar="REPORT", type=Path, nargs="+", help="written by rdmabench's --json"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        required=True,
        help="folder for the plots; made if absent",
    )
    args = parser.parse_args(argv)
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
    reports = read_reports(paths)
    for report in reports:
        if report.left_out:
            counts = ", ".join(f"{count} {status}" for status, count in report.left_out.items())
            _say(f"note: {report.path}: results left out: {counts}")
    written = write_plots((result for report in reports for result in report.results), folder)
    if not written:
        _say(f"error: {', '.join(map(str, paths))}: no successful result has figures to plot")
        return EXIT_BAD_INPUT
    print(*written, sep="\n")
    return 0


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)
