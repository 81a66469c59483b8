"""Puts a selector's targets in the order in which to try them. The rest are its failover."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator

from launcher.config.routing import Selector
from launcher.routing.targets import Remote, Target
from launcher.scheduler.states import LOADING, State
from launcher.supervisor.supervisor import Supervisor

_LEAVING = (State.DRAINING, State.STOPPING)


class Balancer:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        # This counts requests by selector and target.
        self._held: Counter[tuple[str, str]] = Counter()
        self._last_chosen: dict[tuple[str, str], int] = {}
        self._choices = itertools.count(1)

    def order(self, name: str, selector: Selector, targets: list[Target]) -> list[Target]:
        states = self._supervisor.states()

        def warmth(target: Target) -> tuple[int, ...]:
            state = states.get(target.id)
            return (0 if state == State.READY else 1 if state in LOADING else 2,)

        def spare_room(target: Target) -> tuple[int, ...]:
            state, held = states.get(target.id), self._held[name, target.id]
            if state is None and not held:
                return (1,)  # It is cold, and starts only once the active ones are full.
            rank = 3 if state in _LEAVING else 0 if held < selector.settings.spillover else 2
            return rank, held, self._last_chosen.get((name, target.id), 0)

        if selector.strategy != "pin":
            targets = sorted(targets, key=warmth if selector.strategy == "warm" else spare_room)
        return sorted(targets, key=lambda it: isinstance(it, Remote) and not it.peer.is_up)

    @contextlib.contextmanager
    def holding(self, selector: str | None, target: Target) -> Iterator[None]:
        key = selector or "", target.id
        self._held[key] += 1
        self._last_chosen[key] = next(self._choices)
        try:
            yield
        finally:
            self._held[key] -= 1
