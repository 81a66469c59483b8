"""Decides how long a model that failed must wait before its next start."""

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
PROVEN_AFTER = 60.0  # A launch that served for this long is not part of a crash loop.


class Backoff:
    def __init__(self) -> None:
        self._delays: dict[str, float] = {}
        self._until: dict[str, float] = {}

    def failed(self, model: str, now: float, served_for: float) -> None:
        previous = 0 if served_for >= PROVEN_AFTER else self._delays.get(model, 0)
        self._delays[model] = min(LONGEST_DELAY, previous * 2 or FIRST_DELAY)
        self._until[model] = now + self._delays[model]

    def forget(self, model: str) -> None:
        self._delays.pop(model, None)
        self._until.pop(model, None)

    def until(self, model: str) -> float:
        return self._until.get(model, float("-inf"))
