"""Notes each change of a model's state, and remembers its last load."""

import math
import time
from dataclasses import dataclass, field

from launcher.activity.journal import Entry, Journal
from launcher.activity.metrics import Metrics
from launcher.scheduler.states import LOADING, State


@dataclass
class Timeline:
    metrics: Metrics
    journal: Journal  # An entry's text is a state or a failure, and may go on with its cause.
    load_seconds: dict[str, float] = field(default_factory=dict)
    _loads: dict[str, tuple[float, float]] = field(default_factory=dict)

    def moved(self, model: str, state: State) -> None:
        now, (began, ended) = time.monotonic(), self.last_load(model)
        if state is State.STARTING:
            self._loads[model] = now, math.inf
        elif state not in LOADING:
            self._loads[model] = began, min(ended, now)
        self.journal.add(Entry(time.time(), model, state))

    def last_load(self, model: str) -> tuple[float, float]:
        """Returns when it began and ended, however it ended, on the monotonic clock."""
        return self._loads.get(model, (0, 0))

    def loaded(self, model: str, seconds: float) -> None:
        self.load_seconds[model] = seconds
        self.metrics.loads[model].add(seconds)

    def failed(self, model: str, cause: str) -> None:
        self.metrics.crashes[model] += 1
        kind = "failed" if self.last_load(model)[1] == math.inf else "crashed"
        headline = cause.partition("\n")[0].removesuffix(". It said:")  # The log has the rest.
        self.journal.add(Entry(time.time(), model, f"{kind} {headline}"))
