"""Prints each section as a Markdown table. Figures are medians, with their range."""

import argparse
from collections.abc import Callable

from . import reference, rxe

SECTIONS: dict[str, Callable[[], None]] = {
    "instructions": reference.instructions,
    "rates": reference.rates,
    "accuracy": reference.accuracy,
    "footprint": reference.footprint,
    "rxe": rxe.rxe,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("section", nargs="*", help=f"{', '.join(SECTIONS)} (default: all)")
    names = parser.parse_args().section or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    for name in names:
        SECTIONS[name]()


if __name__ == "__main__":
    main()
