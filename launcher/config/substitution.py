"""Replaces `${name}` as llama-swap does: one pass for each macro, the last declared first."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping

from launcher.config import scalars
from launcher.config.limits import MAX_MACROS_IN_VALUE, MAX_VALUE_LENGTH, SizeBudget
from launcher.config.problems import KeyPath, fail
from launcher.config.scalars import Scalar
from launcher.config.tree import Node
from launcher.quantities import MIB

REFERENCE = re.compile(r"\$\{([A-Za-z0-9_-]+)\}")


class Macros:
    def __init__(self, budget: SizeBudget) -> None:
        self._budget = budget
        self._values: ChainMap[str, Scalar] = ChainMap()
        self._positions: ChainMap[str, int] = ChainMap()

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def plus(self, later: Mapping[str, Scalar]) -> "Macros":
        """Adds macros. One that overrides another takes its position, and new ones go last."""
        taken = sum(map(len, self._positions.maps))
        new = (name for name in later if name not in self._positions)
        both = Macros(self._budget)
        both._values = self._values.new_child(dict(later))
        both._positions = self._positions.new_child({it: n for n, it in enumerate(new, taken)})
        return both

    def applied_to(self, node: Node, key: KeyPath) -> Node:
        if isinstance(node.value, list):
            items = enumerate(node.value)
            return node.with_value([self.applied_to(item, (*key, index)) for index, item in items])
        if isinstance(node.value, dict):
            entries = self._with_expanded_keys(node, key) if has_macro_keys(key) else node.value
            return node.with_value({k: self.applied_to(v, (*key, k)) for k, v in entries.items()})
        if isinstance(node.value, str) and "${" in node.value:
            return node.with_value(self._expanded(node.value, node, key))
        return node

    def _expanded(self, text: str, node: Node, key: KeyPath) -> Scalar:
        name = self._next_in(text, after=None)
        for _ in range(MAX_MACROS_IN_VALUE):
            if name is None:
                break
            reference, value = f"${{{name}}}", self._values[name]
            replacement = scalars.as_macro_text(value)
            growth = text.count(reference) * (len(replacement) - len(reference))
            if growth > 0 and len(text) + growth > MAX_VALUE_LENGTH:
                cause = f"{reference} expands to more than {MAX_VALUE_LENGTH // MIB} MiB of text"
                raise fail(node.location, key, cause)
            # Text that shrinks again is not refunded, since expanding it has already taken time.
            self._budget.add(node.location, key, reference, 0, max(growth, 0))
            if text == reference and not isinstance(value, str):
                return value
            text = text.replace(reference, replacement)
            name = self._next_in(text, after=name)
        if name is not None:
            raise fail(node.location, key, f"uses more than {MAX_MACROS_IN_VALUE} different macros")
        return text

    def _next_in(self, text: str, after: str | None) -> str | None:
        """Finds the next macro to expand. A pass can create a name, as in `${size_${kind}}`."""
        used = {self._positions.get(name, -1): name for name in set(REFERENCE.findall(text))}
        due = (it for it in used if it >= 0 and (after is None or it < self._positions[after]))
        position = max(due, default=None)
        return None if position is None else used[position]

    def _with_expanded_keys(self, mapping: Node, key: KeyPath) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        for written, child in mapping.entries.items():
            name = scalars.as_macro_text(self._expanded(written, child, key))
            if name in entries:
                cause = f"is {name!r}, as another key is; remove one"
                raise fail(child.location, (*key, written), cause)
            entries[name] = child
        return entries


def has_macro_keys(key: KeyPath) -> bool:
    return key[0] == "models" and key[2:] == ("filters", "setParamsByID")
