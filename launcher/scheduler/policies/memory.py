"""Keeps as many models as fit, by what was last measured. Amounts are in MiB, by pool."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from launcher.scheduler.policies.capacity import Tenant, cheapest_relief

HALF_VALUE_AFTER = 60  # seconds of idleness
_BUSY = 1000  # so that any idle models go before a busy one


@dataclass(frozen=True)
class MemoryPolicy:
    room: Mapping[str, int]  # for all models together
    tenants: Mapping[str, Tenant]  # those whose size is known
    pinned: Set[str]

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        movable = resident - self.pinned
        if wanted not in self.tenants:
            return movable  # it runs alone once, and is measured
        needs = self.tenants[wanted].amounts
        known = {model: self.tenants[model] for model in resident if model in self.tenants}
        shortfall = {
            pool: needs[pool] + sum(it.amounts.get(pool, 0) for it in known.values()) - room
            for pool, room in self.room.items()
            if needs.get(pool)
        }
        candidates = {model: known[model] for model in movable if model in known}
        return (movable - known.keys()) | cheapest_relief(shortfall, candidates)


def eviction_cost(load_seconds: float, idle_for: float | None) -> float:
    """The time that a reload would take, by how likely one is. `idle_for` is None if it is busy."""
    return load_seconds * (_BUSY if idle_for is None else 1 / (1 + idle_for / HALF_VALUE_AFTER))
