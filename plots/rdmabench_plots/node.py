"""Checked access to a report's JSON. Each error names the file and the place in it."""

from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


class ReportError(Exception):
    """A file cannot be used as a report. The message names it and says why."""


@dataclass(eq=False)
class Node:
    """A JSON object. An absent one is empty, and false."""

    raw: dict[str, Any]
    # What goes before a key in a message, such as "r.json: results[3]."
    where: str

    def __bool__(self) -> bool:
        return bool(self.raw)

    def damaged(self, key: str, problem: str) -> ReportError:
        return ReportError(f"{self.where}{key} {problem}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if self.raw.get(key) is None:
                raise self.damaged(key, "is missing")

    def get(self, key: str, kind: type[T]) -> T | None:
        value = self.raw.get(key)
        if value is None or isinstance(value, kind):
            return value
        raise self.damaged(key, f"should be {_KINDS[kind]}, not {value!r:.40}")

    def text(self, key: str) -> str:
        return self.get(key, str) or ""

    def number(self, key: str) -> float | None:
        value = self.raw.get(key)
        if value is not None and (type(value) not in (int, float) or not 0 <= value <= 2**64):
            raise self.damaged(key, f"should be a number, 0 or more, not {value!r:.40}")
        return None if value is None else float(value)

    def required_number(self, key: str) -> float:
        self.require(key)
        return self.number(key) or 0.0

    def child(self, key: str) -> "Node":
        return Node(self.get(key, dict) or {}, f"{self.where}{key}.")

    def children(self, key: str) -> list["Node"]:
        entries = self.get(key, list) or []
        if not all(isinstance(entry, dict) for entry in entries):
            raise self.damaged(key, "should be a list of objects")
        return [Node(entry, f"{self.where}{key}[{n}].") for n, entry in enumerate(entries)]
