"""Checked access to a JSON object. Each error names the place in the report."""

from dataclasses import dataclass
from typing import TypeVar

from .model import Object

T = TypeVar("T")

_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


@dataclass(frozen=True)
class Fields:
    raw: Object
    where: str = ""

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self.raw.get(key)
        if value is None or isinstance(value, kind):
            return value
        raise ValueError(f"{self._place(key)} should be {_KINDS[kind]}, not {value!r:.40}")

    def required(self, key: str, kind: type[T]) -> T:
        value = self.optional(key, kind)
        if value is None:
            raise ValueError(f"{self._place(key)} is missing")
        return value

    def text(self, key: str) -> str:
        return self.optional(key, str) or ""

    def number(self, key: str) -> float | None:
        value = self.raw.get(key)
        if value is None:
            return None
        if type(value) not in (int, float) or not 0 <= value <= 2**64:
            raise ValueError(f"{self._place(key)} should be a number, 0 or more, not {value!r:.40}")
        return float(value)

    def whole(self, key: str) -> int:
        value = self.number(key)
        if value is None or not value.is_integer():
            raise ValueError(f"{self._place(key)} should be a whole number")
        return int(value)

    def child(self, key: str) -> "Fields":
        """An absent object reads as an empty one."""
        return Fields(self.optional(key, dict) or {}, self._place(key))

    def children(self, key: str) -> list["Fields"]:
        entries = enumerate(self.optional(key, list) or [])
        found = [Fields(entry, f"{self._place(key)}[{index}]") for index, entry in entries]
        for one in found:
            if not isinstance(one.raw, dict):
                raise ValueError(f"{one.where} should be an object")
        return found

    def _place(self, key: str) -> str:
        return f"{self.where}.{key}" if self.where else key
