"""Represents a YAML document as a tree in which every value knows its file and line."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from launcher.config.problems import KeyPath, Location
from launcher.config.scalars import Scalar


@dataclass(frozen=True, slots=True)
class Node:
    value: "Scalar | list[Node] | dict[str, Node]"
    location: Location
    empty_variable: str = ""  # This is the first `${env.NAME}` in the value that was empty.
    is_anchored: bool = False

    @property
    def entries(self) -> "dict[str, Node]":
        """Returns a mapping's entries, or none for any other value."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def emptied_by(self) -> str:
        """Names the variable that left the whole value empty, if one did."""
        is_empty = self.value in (None, []) or not str(self.value).strip()
        return self.empty_variable if is_empty else ""

    def children(self) -> "Iterable[tuple[str | int, Node]]":
        """Returns each child with its key or index."""
        return enumerate(self.value) if isinstance(self.value, list) else self.entries.items()

    def child(self, step: str | int) -> "Node | None":
        if isinstance(step, str):
            return self.entries.get(step)
        return self.value[step] if isinstance(self.value, list) and step < len(self.value) else None

    def with_value(self, value: "Scalar | list[Node] | dict[str, Node]") -> "Node":
        return Node(value, self.location, self.empty_variable, self.is_anchored)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return self.value

    def depth(self) -> int:
        """Counts the levels below this node. A scalar has none."""
        return max((child.depth() + 1 for _, child in self.children()), default=0)

    def closest(self, key: KeyPath) -> "Node":
        """Returns the node at `key`, or its nearest ancestor that exists."""
        child = self.child(key[0]) if key else None
        return child.closest(key[1:]) if child else self
