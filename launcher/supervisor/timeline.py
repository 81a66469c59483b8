"""Remembers each model's recent states, its last load and its last failure."""

import time
from collections import deque
from dataclasses import dataclass, field

from launcher.activity.metrics import Metrics
from launcher.scheduler.states import State

KEPT_CHANGES = 5000
Change = tuple[float, str, State]


@dataclass
class Timeline:
    metrics: Metrics
    started: float = field(default_factory=time.time)
    changes: deque[Change] = field(default_factory=lambda: deque(maxlen=KEPT_CHANGES))
    last_dropped: dict[str, Change] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # A model's next load clears its entry.
    load_seconds: dict[str, float] = field(default_factory=dict)

    def moved(self, model: str, state: State) -> None:
        if len(self.changes) == KEPT_CHANGES:
            self.last_dropped[self.changes[0][1]] = self.changes[0]
        self.changes.append((time.time(), model, state))

    def all_changes(self) -> list[Change]:
        """Includes each model's last dropped change, which gives its state before the others."""
        return [*sorted(self.last_dropped.values()), *self.changes]

    def loaded(self, model: str, seconds: float) -> None:
        self.failures.pop(model, None)
        self.load_seconds[model] = seconds
        self.metrics.loads[model].add(seconds)

    def failed(self, model: str, cause: str) -> None:
        self.failures[model] = cause
        self.metrics.crashes[model] += 1
