"""Finds the allowed combination that holds the wanted model and evicts the least.

The combinations are never listed. An expression is reduced to its outcomes: which of the loaded
models it can keep. Two outcomes need both be remembered only if they differ in a model that some
other factor could keep as well. Otherwise the better one wins at once.
"""

import functools
import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set

from launcher.scheduler.policies.expressions import Either, Expression, Reference, Together

# The problem is NP-hard once factors overlap. This is exact for 9 loaded models that do.
MAX_OUTCOMES = 1024
Models = frozenset[str]


class MatrixPolicy:
    def __init__(self, sets: Mapping[str, Expression], costs: Mapping[str, int]) -> None:
        """`sets` are in solving order."""
        self.sets = sets
        # Each model is one bit, since a chain of sets would otherwise hold it over and over.
        self.members: dict[Expression, int] = {}
        self.contested = 0  # These models are in more than one factor of some product.
        self._bits = (1 << index for index in itertools.count())
        self.referred_to: set[str] = set()
        self._costs = costs
        for expression in sets.values():
            self._survey(expression)
        self._remembered = functools.lru_cache(maxsize=1024)(self._solve)

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        return self._remembered(wanted, frozenset(resident))

    def _solve(self, wanted: str, resident: Models) -> Models:
        values = {model: self._costs.get(model, 1) for model in resident}
        values[wanted] = sum(values.values()) + 1  # Any outcome that holds it then wins.
        best = _Search(self, values).best_outcome()
        return resident - best if wanted in best else resident

    def among(self, models: Models, bits: int) -> Models:
        return Models(model for model in models if self.members.get(model, 0) & bits)

    def _survey(self, expression: Expression) -> int:
        members = 0
        if isinstance(expression, str):
            members = self.members.get(expression) or next(self._bits)
        elif isinstance(expression, Reference):
            self.referred_to.add(expression.name)
            members = self.members[self.sets[expression.name]]
        else:
            for part in map(self._survey, expression.parts):
                if isinstance(expression, Together):
                    self.contested |= members & part
                members |= part
        self.members[expression] = members
        return members


class _Search:
    """Solves one request. Outcomes keep their alternatives' order, so the leftmost wins a tie."""

    def __init__(self, matrix: MatrixPolicy, values: Mapping[str, int]) -> None:
        self._matrix = matrix
        self._values = values
        self._present = sum(matrix.members.get(model, 0) for model in values)
        self._contested = matrix.among(Models(values), matrix.contested)
        self._of_sets: dict[str, list[Models]] = {}

    def best_outcome(self) -> Models:
        for name, expression in self._matrix.sets.items():
            elsewhere = self._contested if name in self._matrix.referred_to else Models()
            self._of_sets[name] = self._outcomes(expression, elsewhere)
        # The first wins a tie.
        return max(itertools.chain(*self._of_sets.values()), key=self._worth)

    def _outcomes(self, expression: Expression, elsewhere: Models) -> list[Models]:
        """Returns the best outcomes. Another factor could keep the models in `elsewhere`."""
        if not self._present & self._matrix.members[expression]:
            return [Models()]
        if isinstance(expression, str):
            return [Models([expression])]
        if isinstance(expression, Reference):
            return self._of_sets[expression.name]
        if isinstance(expression, Either):
            each = (self._outcomes(part, elsewhere) for part in expression.parts)
            return self._best(itertools.chain(*each), elsewhere)
        return self._product(expression.parts, elsewhere)

    def _product(self, parts: Sequence[Expression], elsewhere: Models) -> list[Models]:
        matrix = self._matrix
        contested = [matrix.among(self._contested, matrix.members[part]) for part in parts]
        later = [*itertools.accumulate(reversed(contested), Models.union, initial=elsewhere)]
        outcomes, earlier = [Models()], Models()
        for index, part in enumerate(parts):
            still_to_come = later[-2 - index]
            choices = self._outcomes(part, earlier | still_to_come)
            outcomes = self._best((a | b for a in outcomes for b in choices), still_to_come)
            earlier |= contested[index]
        return outcomes

    def _best(self, outcomes: Iterable[Models], elsewhere: Models) -> list[Models]:
        kept: dict[Models, Models] = {}
        for outcome in dict.fromkeys(outcomes):
            kind = outcome & elsewhere
            if kind not in kept or self._worth(outcome) > self._worth(kept[kind]):
                kept.pop(kind, None)  # The new outcome goes to the end, to keep the order.
                kept[kind] = outcome
        if len(kept) <= MAX_OUTCOMES:
            return list(kept.values())
        worthiest = set(heapq.nlargest(MAX_OUTCOMES, kept.values(), key=self._worth))
        return [outcome for outcome in kept.values() if outcome in worthiest]

    def _worth(self, outcome: Models) -> int:
        return sum(map(self._values.__getitem__, outcome))
