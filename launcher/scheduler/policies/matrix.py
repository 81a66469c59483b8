"""Finds the allowed combination that holds the wanted model and evicts the least.

The combinations are never listed. An expression is reduced to its outcomes: which of the loaded
models it can keep. Two outcomes need both be remembered only if they differ in the wanted model, or
in one that some other factor could keep as well. Otherwise the better one wins at once.
"""

import functools
import heapq
from collections.abc import Iterable, Mapping, Set

from launcher.scheduler.policies.expressions import Either, Expression, Reference, Together

# The problem is NP-hard once factors overlap. This is exact for 9 loaded models that do.
MAX_OUTCOMES = 1024
Outcome = frozenset[str]


class Matrix:
    def __init__(self, sets: Mapping[str, Expression], costs: Mapping[str, int]) -> None:
        """`sets` are in solving order."""
        self._sets = sets
        self._costs = costs
        self._members: dict[str, frozenset[str]] = {}  # by set
        self._contested: set[str] = set()  # in more than one factor of some product
        for name, expression in sets.items():
            self._members[name] = self._survey(expression)
        self._remembered = functools.lru_cache(maxsize=1024)(self.solve)

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        return self._remembered(wanted, frozenset(resident))

    def solve(self, wanted: str, resident: frozenset[str]) -> frozenset[str]:
        values = {model: self._costs.get(model, 1) for model in resident}
        values[wanted] = sum(values.values()) + 1  # so that no outcome without it is the best
        search = _Search(values, self._contested | {wanted})
        for name, expression in self._sets.items():
            is_relevant = not self._members[name].isdisjoint(values)
            search.of_sets[name] = search.outcomes(expression) if is_relevant else [Outcome()]
        outcomes = (outcome for outcomes in search.of_sets.values() for outcome in outcomes)
        best = max(outcomes, key=search.worth)  # the first, if several tie
        return resident - best if wanted in best else resident

    def _survey(self, expression: Expression) -> frozenset[str]:
        if isinstance(expression, str):
            return frozenset([expression])
        if isinstance(expression, Reference):
            return self._members[expression.name]
        members: set[str] = set()
        for part in map(self._survey, expression.parts):
            if isinstance(expression, Together):
                self._contested |= members & part
            members |= part
        return frozenset(members)


class _Search:
    """Lists of outcomes are in the order of the leftmost alternatives that give them."""

    def __init__(self, values: Mapping[str, int], decisive: Set[str]) -> None:
        self._values = values
        self._decisive = frozenset(decisive & values.keys())
        self.of_sets: dict[str, list[Outcome]] = {}

    def worth(self, outcome: Outcome) -> int:
        return sum(map(self._values.__getitem__, outcome))

    def outcomes(self, expression: Expression) -> list[Outcome]:
        match expression:
            case str(model):
                return [Outcome([model] if model in self._values else [])]
            case Reference(name):
                return self.of_sets[name]
            case Either(parts):
                return self._best(outcome for part in parts for outcome in self.outcomes(part))
            case Together(parts):
                return functools.reduce(self._product, map(self.outcomes, parts))

    def _product(self, firsts: list[Outcome], seconds: list[Outcome]) -> list[Outcome]:
        return self._best(first | second for first in firsts for second in seconds)

    def _best(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        kept: dict[Outcome, Outcome] = {}
        for outcome in dict.fromkeys(outcomes):
            kind = outcome & self._decisive
            if kind not in kept or self.worth(outcome) > self.worth(kept[kind]):
                kept.pop(kind, None)  # to the end, where this one came
                kept[kind] = outcome
        if len(kept) <= MAX_OUTCOMES:
            return list(kept.values())
        worthiest = set(heapq.nlargest(MAX_OUTCOMES, kept.values(), key=self.worth))
        return [outcome for outcome in kept.values() if outcome in worthiest]
