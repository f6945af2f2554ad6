"""Arranging series into panels, with few enough lines in each to tell them apart."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from .labels import Value
from .series import Series, combinations, group_by, varying

MAX_LINES = 7
MAX_PANELS = 6

T = TypeVar("T")


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[tuple[str, Series]]


def arrange(series: Sequence[Series], line_keys: Sequence[str] | None = None) -> list[Panel]:
    """`line_keys` may vary within a panel; the other settings vary between panels."""
    keys = varying(series)
    inner = _line_keys(series, keys) if line_keys is None else [k for k in keys if k in line_keys]
    outer = [key for key in keys if key not in inner]
    groups = group_by(
        _ordered(series, outer + inner), lambda one: tuple(one.settings.get(key) for key in outer)
    )
    return [
        Panel(
            part[0].describe(outer) or ("default" if outer else ""),
            [(one.describe(inner) or ("default" if inner else ""), one) for one in part],
        )
        for members in groups.values()
        for part in even_parts(members, MAX_LINES)
    ]


def labelled(series: Sequence[Series]) -> list[tuple[str, Series]]:
    """All in one list, for charts with a row for each."""
    keys = varying(series)
    names = keys or ["name", "op"]
    return [(one.describe(names) or "default", one) for one in _ordered(series, keys)]


def thin(series: Sequence[Series], others: int) -> tuple[list[Series], str]:
    """Keep evenly spaced values of long sweeps, and say so.

    The longest keeps enough to fill a panel, and each other keeps `others`.
    """
    kept = list(series)
    keys = sorted(varying(series), key=lambda key: -combinations(series, [key]))
    limit = MAX_LINES
    for key in keys:
        found = (one.settings.get(key) for one in kept)
        values = sorted({value for value in found if type(value) in (int, float)}, key=_rank)
        if len(values) > limit and len(kept) > MAX_LINES:
            picked = {values[round(n * (len(values) - 1) / (limit - 1))] for n in range(limit)}
            dropped = set(values) - picked
            kept = [one for one in kept if one.settings.get(key) not in dropped]
        limit = others if values else limit
    note = f"{len(kept)} of {len(series):,} curves are drawn, spread evenly over the sweep."
    return kept, note if len(kept) < len(series) else ""


def even_parts(items: list[T], limit: int) -> list[list[T]]:
    length = math.ceil(len(items) / math.ceil(len(items) / limit)) if items else 1
    return [items[start : start + length] for start in range(0, len(items), length)]


def _rank(value: Value) -> float:
    return value if isinstance(value, int | float) else math.inf


def _line_keys(series: Sequence[Series], keys: Sequence[str]) -> list[str]:
    if len(series) <= MAX_LINES:
        return list(keys)
    # Reports are there to be compared, and verbs make the most natural panels.
    preferred = sorted(
        (key for key in keys if key != "definition"),
        key=lambda key: (key != "report", key == "op", -combinations(series, [key])),
    )
    taken = preferred[:1]
    for key in preferred[1:]:
        if combinations(series, [*taken, key]) <= MAX_LINES:
            taken.append(key)
    if {"op", "report"} & set(taken):
        taken.append("definition")
    return [key for key in keys if key in taken]


def _ordered(series: Sequence[Series], keys: Sequence[str]) -> list[Series]:
    """Numbers ascending, and words in the order in which they were run."""
    seen = {
        key: {v: n for n, v in enumerate(dict.fromkeys(one.settings.get(key) for one in series))}
        for key in keys
    }
    return sorted(
        series, key=lambda one: [(_rank(v := one.settings.get(k)), seen[k][v]) for k in keys]
    )
