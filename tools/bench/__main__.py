"""Prints each section as a Markdown table. Figures are medians, with their range."""

import argparse
from collections.abc import Callable

from . import (
    collective,
    gate,
    history,
    kv,
    mesh,
    mlx5,
    monitor,
    queueing,
    reference,
    rxe,
    shapes,
    tune,
    workloads,
)

SECTIONS: dict[str, Callable[[], None]] = {
    "instructions": reference.instructions,
    "rates": reference.rates,
    "accuracy": reference.accuracy,
    "dialect": reference.dialect,
    "footprint": reference.footprint,
    "mlx5": mlx5.writes,
    "efa": mlx5.efa,
    "mlx5-gpu": mlx5.gpus,
    "kv": kv.descriptors,
    "mooncake": kv.mooncake,
    "rxe": rxe.rxe,
}


# These run only when named.
EXPERIMENTS: dict[str, Callable[[], None]] = {
    "background": queueing.background,
    "cmtime": kv.cmtime,
    "collective": collective.slices,
    "collective-set-up": collective.set_up,
    "gate": gate.trial,
    "history": history.history,
    "mesh": mesh.coordinator,
    "mlx5-limits": mlx5.limits,
    "monitor": monitor.footprint,
    "monitor-beside": monitor.beside_bw,
    "queueing": queueing.queueing,
    "shapes": shapes.drawn,
    "shapes-known": shapes.known,
    "shapes-default": shapes.defaults,
    "shapes-load": shapes.loads,
    "tune": tune.tune,
    "ucx": shapes.ucx,
    "workloads": workloads.workloads,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    known = SECTIONS | EXPERIMENTS
    choices = f"{', '.join(SECTIONS)} (the default is these); {', '.join(EXPERIMENTS)}"
    parser.add_argument("section", nargs="*", help=choices)
    names = parser.parse_args().section or list(SECTIONS)
    if unknown := set(names) - set(known):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    for name in names:
        known[name]()


if __name__ == "__main__":
    main()
