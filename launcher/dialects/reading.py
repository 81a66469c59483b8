"""Reads a client's JSON so that each field is mapped, dropped on record, or refused by name."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field

T = TypeVar("T")
_TYPE_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list"}
_INDEX = re.compile(r"\[\d+\]")
# The record is kept with the request's row, so a client must not be able to swell it.
_MOST_DROPPED = 100
_LONGEST_DROPPED = 200


class Reader:
    """Reads one object of a request, and remembers which of its fields have been read."""

    def __init__(self, value: Any, path: str = "", dropped: dict[str, None] | None = None) -> None:
        if not isinstance(value, dict):
            raise bad_field(path, "expected an object")
        self.raw: Json = value
        self._path = path
        self._read: set[str] = set()
        self._opened: dict[str, Reader] = {}
        self._dropped = {} if dropped is None else dropped  # The whole request shares this.

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(self._dropped)

    def take(self, key: str) -> Any:
        self._read.add(key)
        return self.raw.get(key)

    def optional(self, key: str, kind: type[T]) -> T | None:
        value = self.take(key)
        if value is None or type(value) is kind:
            return value
        raise self.refuse(key, f"expected {_TYPE_NAMES.get(kind, 'an object')}")

    def required(self, key: str, kind: type[T]) -> T:
        if (value := self.optional(key, kind)) is None:
            raise self.refuse(key, "is required")
        return value

    def number(self, key: str) -> float | None:
        value: float | None = self.take(key)
        if value is None or codec.is_number(value):
            return value
        raise self.refuse(key, "expected a number")

    def strings(self, key: str) -> list[str] | None:
        items = self.optional(key, list)
        if items and not all(type(item) is str for item in items):
            raise self.refuse(key, "expected a list of strings")
        return items

    def child(self, key: str) -> "Reader":
        """Opens an object, which may be absent. Its unread fields are dropped with this one's."""
        if key not in self._opened:
            self._opened[key] = Reader(self.optional(key, dict) or {}, self._at(key), self._dropped)
        return self._opened[key]

    def children(self, key: str) -> Iterator["Reader"]:
        """Yields each object of a list. What the caller leaves unread in one is dropped."""
        return self.each(key, self.optional(key, list) or [])

    def each(self, key: str, items: list[Any]) -> Iterator["Reader"]:
        at = self._at(key)
        for index, item in enumerate(items):
            child = Reader(item, f"{at}[{index}]", self._dropped)
            yield child
            child.drop_rest()

    def blocks(self, key: str) -> Iterator["Reader"]:
        """Works like `children`, for a field in which a string is short for one text block."""
        value = self.take(key)
        if isinstance(value, str):
            return iter([Reader({"type": "text", "text": value}, self._at(key), self._dropped)])
        if value is None or isinstance(value, list):
            return self.each(key, value or [])
        raise self.refuse(key, "expected a string or a list")

    def rest(self) -> Json:
        """Returns the unread fields, which then count as read."""
        unread = {key: value for key, value in self.raw.items() if key not in self._read}
        self._read.update(unread)
        return unread

    def drop(self, *keys: str) -> None:
        for key in keys:
            if self.take(key) not in (None, "", [], {}):
                self.record(key)

    def drop_whole(self, kind: str | None) -> None:
        """Drops an object of a kind that has no counterpart."""
        self.record(f"type={kind}")
        self._read.update(self.raw)

    def drop_rest(self) -> None:
        if not self._read.issuperset(self.raw):
            self.drop(*self.rest())
        for child in self._opened.values():
            child.drop_rest()

    def record(self, what: str) -> None:
        if len(self._dropped) < _MOST_DROPPED:
            self._dropped[_INDEX.sub("[]", self._at(what)[:_LONGEST_DROPPED])] = None

    def refuse(self, key: str, complaint: str) -> ApiError:
        return bad_field(self._at(key), complaint)

    def _at(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key
