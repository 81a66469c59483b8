"""Parses the language of the matrix's sets, such as `a & (b | c) & +other`."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

MAX_DEPTH = 64
_TOKEN = re.compile(r"(?P<name>[\w.-]+)|\S")


@dataclass(frozen=True, eq=False)
class Reference:
    name: str  # This names another set.


@dataclass(frozen=True, eq=False)
class Together:
    parts: "tuple[Expression, ...]"


@dataclass(frozen=True, eq=False)
class Either:
    parts: "tuple[Expression, ...]"


Expression = str | Reference | Together | Either  # A string is a model's id.


class ExpressionError(ValueError):
    pass


class CycleError(ValueError):
    def __init__(self, name: str) -> None:
        self.name = name


def parse(text: str, model_named: Callable[[str], str]) -> Expression:
    """`model_named` turns a var or an id into an id, or raises ExpressionError."""
    return _ExpressionParser(text, model_named).whole()


def count_names(text: str) -> int:
    return sum(1 for token in _TOKEN.finditer(text) if token["name"])


def references(expression: Expression) -> Iterator[str]:
    if isinstance(expression, Reference):
        yield expression.name
    elif not isinstance(expression, str):
        for part in expression.parts:
            yield from references(part)


def in_solving_order(sets: Mapping[str, Expression]) -> dict[str, Expression]:
    """Sorts the sets by name, but each after those that it refers to. Raises CycleError."""
    ordered: dict[str, Expression] = {}
    for first in sorted(sets, key=_natural):
        trail = {first: references(sets[first])}
        while trail:
            name = next(reversed(trail))
            needed = next((it for it in trail[name] if it not in ordered), None)
            if needed is None:
                ordered[name] = sets[name]
                trail.popitem()  # `del` would leave gaps for `reversed` to step over.
            elif needed in trail:
                raise CycleError(name)
            else:
                trail[needed] = references(sets[needed])
    return ordered


def _natural(name: str) -> list[tuple[int, str]]:
    """Returns a sort key by which set2 comes before set10."""
    pieces = re.split(r"([0-9]+)", name)
    return [
        (len(piece.lstrip("0")), piece.lstrip("0")) if index % 2 else (0, piece)
        for index, piece in enumerate(pieces)
    ]


class _ExpressionParser:
    def __init__(self, text: str, model_named: Callable[[str], str]) -> None:
        self._tokens = _TOKEN.finditer(text)
        self._ahead = next(self._tokens, None)
        self._model_named = model_named

    def whole(self) -> Expression:
        expression = self._alternatives(depth=0)
        if self._ahead:
            raise self._expected("'&' or '|'")
        return expression

    def _alternatives(self, depth: int) -> Expression:
        parts = [self._factors(depth)]
        while self._take("|"):
            parts.append(self._factors(depth))
        return Either(tuple(parts)) if parts[1:] else parts[0]

    def _factors(self, depth: int) -> Expression:
        parts = [self._factor(depth)]
        while self._take("&"):
            parts.append(self._factor(depth))
        return Together(tuple(parts)) if parts[1:] else parts[0]

    def _factor(self, depth: int) -> Expression:
        if self._take("+"):
            return Reference(self._name())
        if not self._take("("):
            name = self._name()
            if self._ahead and self._ahead[0] in "/:":
                raise ExpressionError(f"an id with {self._ahead[0]!r} in it needs a name in 'vars'")
            return self._model_named(name)
        if depth == MAX_DEPTH:
            raise ExpressionError(f"has parentheses more than {MAX_DEPTH} deep")
        inner = self._alternatives(depth + 1)
        if not self._take(")"):
            raise self._expected("')'")
        return inner

    def _name(self) -> str:
        if not (self._ahead and self._ahead["name"]):
            raise self._expected("a name")
        name, self._ahead = self._ahead[0], next(self._tokens, None)
        return name

    def _take(self, symbol: str) -> bool:
        found = self._ahead is not None and self._ahead[0] == symbol
        if found:
            self._ahead = next(self._tokens, None)
        return found

    def _expected(self, what: str) -> ExpressionError:
        if self._ahead is None:
            return ExpressionError(f"expected {what} at the end")
        place = f"at character {self._ahead.start() + 1}"
        return ExpressionError(f"expected {what} {place}, not {self._ahead[0][:40]!r}")
