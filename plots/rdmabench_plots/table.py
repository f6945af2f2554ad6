"""A table of the page, bounded in length and without empty columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .layout import fair_share

T = TypeVar("T")

MAX_ROWS = 100


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[Mapping[str, str]]
    # Columns that hold figures, to be aligned right.
    figures: frozenset[str]
    left_out: int
    note: str


def table(
    title: str,
    items: Sequence[T],
    row: Callable[[T], Mapping[str, str]],
    *,
    figures: Sequence[str] = (),
    note: str = "",
    limit: int = MAX_ROWS,
    group: Callable[[T], Hashable] = lambda _: None,
) -> Table:
    """Where there are too many items, each `group` keeps its share of the rows."""
    rows = [row(item) for item in fair_share(items, limit, group)]
    names = dict.fromkeys(name for one in rows for name in one)
    columns = [name for name in names if any(one.get(name) for one in rows)]
    return Table(title, columns, rows, frozenset(figures), len(items) - len(rows), note)


def shown(value: float | None, text: Callable[[float], str]) -> str:
    return "" if value is None else text(value)
