"""Each model takes a declared amount from some pools, and as many run as the pools can hold."""

import heapq
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

# The problem is NP-hard. This is exact for 12 models that could go, and for most cases with more.
MAX_CHOICES = 4096
Gaps = tuple[int, ...]  # This holds the amount that each pool still lacks.
Victims = tuple[float, int, tuple[str, ...]]  # This holds a choice's cost, size and models.


@dataclass(frozen=True)
class Tenant:
    amounts: Mapping[str, int] = field(default_factory=dict)  # The key is the pool.
    evict_cost: float = 0


@dataclass(frozen=True)
class CapacityPolicy:
    pools: Mapping[str, int]
    tenants: Mapping[str, Tenant]

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        # A reload has removed these, so their size is no longer known.
        removed = {model for model in resident if model not in self.tenants}
        others = {model: self.tenants[model] for model in resident - removed}
        everyone = [self.tenants[wanted], *others.values()]
        shortfall = {
            pool: sum(tenant.amounts.get(pool, 0) for tenant in everyone) - size
            for pool, size in self.pools.items()
        }
        return removed | cheapest_relief(shortfall, others)


def cheapest_relief(shortfall: Mapping[str, int], tenants: Mapping[str, Tenant]) -> set[str]:
    """Picks victims by lowest cost, then count, then id. If none suffice, picks all that help."""
    pools = [pool for pool, missing in shortfall.items() if missing > 0]
    useful = [it for it in sorted(tenants) if any(tenants[it].amounts.get(pool) for pool in pools)]
    # Of all the choices that leave the same amounts missing, only the best can lead to the answer.
    best: dict[Gaps, Victims] = {tuple(shortfall[pool] for pool in pools): (0, 0, ())}
    no_gaps = (0,) * len(pools)
    for model in useful:
        freed = [tenants[model].amounts.get(pool, 0) for pool in pools]
        for missing, (cost, count, chosen) in list(best.items()):
            left = tuple(max(0, gap - gain) for gap, gain in zip(missing, freed, strict=True))
            choice = cost + tenants[model].evict_cost, count + 1, (*chosen, model)
            best[left] = min(choice, best.get(left, choice))
        if len(best) > MAX_CHOICES:
            best = _most_promising(best, enough=best.get(no_gaps))
    enough = best.get(no_gaps)
    return set(enough[2] if enough else useful)


def _most_promising(choices: Mapping[Gaps, Victims], enough: Victims | None) -> dict[Gaps, Victims]:
    """Keeps the choices that lack the least, among those that could still beat `enough`."""
    hopeful = (gaps for gaps, choice in choices.items() if enough is None or choice <= enough)
    return {gaps: choices[gaps] for gaps in heapq.nsmallest(MAX_CHOICES, hopeful, key=sum)}
