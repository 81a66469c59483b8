"""What has become of each model lately: its states, its last load, and its last failure."""

import time
from collections import deque
from dataclasses import dataclass, field

from launcher.activity.metrics import Metrics
from launcher.scheduler.states import State

KEPT_CHANGES = 5000


@dataclass
class Timeline:
    metrics: Metrics
    started: float = field(default_factory=time.time)
    changes: deque[tuple[float, str, State]] = field(
        default_factory=lambda: deque(maxlen=KEPT_CHANGES)
    )
    before: dict[str, tuple[float, str, State]] = field(default_factory=dict)  # the last let go of
    failures: dict[str, str] = field(default_factory=dict)  # by model, until it next loads
    load_seconds: dict[str, float] = field(default_factory=dict)

    def moved(self, model: str, state: State) -> None:
        if len(self.changes) == KEPT_CHANGES:
            self.before[self.changes[0][1]] = self.changes[0]
        self.changes.append((time.time(), model, state))

    def all_changes(self) -> list[tuple[float, str, State]]:
        """With the change by which a model that has stayed for long came to its state."""
        return [*sorted(self.before.values()), *self.changes]

    def loaded(self, model: str, seconds: float) -> None:
        self.failures.pop(model, None)
        self.load_seconds[model] = seconds
        self.metrics.loads[model].add(seconds)

    def failed(self, model: str, cause: str) -> None:
        self.failures[model] = cause
        self.metrics.crashes[model] += 1
