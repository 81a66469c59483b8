"""Remembers when each model was last used, across restarts."""

import time

from launcher.chat.types import Json
from launcher.storage import versioned
from launcher.system import paths

FORMAT = 1
_KEY = "last-used"
_MOST_KEPT = 10_000


class LastUsed:
    def __init__(self) -> None:
        self._store = versioned.Folder(paths.state_dir() / "library", FORMAT)
        self._saved = self._store.get(_KEY, _decoded) or {}
        self.times = dict(self._saved)

    def note(self, model: str) -> None:
        self.times[model] = time.time()

    def save(self) -> None:
        """Writes the times if any has changed. It blocks."""
        if (times := self.times.copy()) != self._saved:
            self._saved = times
            latest = sorted(times.items(), key=lambda it: it[1])[-_MOST_KEPT:]
            self._store.put(_KEY, {"models": dict(latest)})


def _decoded(record: Json) -> dict[str, float]:
    return {model: float(when) for model, when in record["models"].items()}
