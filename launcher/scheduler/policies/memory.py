"""Keeps as many models as fit, by what was last measured. Amounts are in MiB, by pool."""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from launcher.scheduler.policies.capacity import Tenant, cheapest_relief

HALF_VALUE_AFTER = 60  # A model that has idled for this many seconds costs half to evict.
_BUSY = 1000  # This factor has any idle models evicted before a busy one.


@dataclass(frozen=True)
class MemoryPolicy:
    room: Mapping[str, int]  # All models together may take this much.
    tenants: Mapping[str, Tenant]  # It has only the models whose size is known.
    pinned: Set[str]

    def __call__(self, wanted: str, resident: Set[str]) -> Set[str]:
        movable = resident - self.pinned
        if wanted not in self.tenants:
            return movable  # It runs alone once, and is measured.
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
    """Weighs a reload's time by how likely one is. `idle_for` is None if the model is busy."""
    return load_seconds * (_BUSY if idle_for is None else 1 / (1 + idle_for / HALF_VALUE_AFTER))
