"""Decides when an edit of the watched files is finished.

The start of a half-written file is often a valid config, with fewer models or no keys. So an edit
that removes something must stay unchanged for longer than one that does not.
"""

import logging
import time
from collections.abc import Callable, Mapping

from launcher.config import loader, scalars
from launcher.config.files import Source, Stamp
from launcher.config.loader import Config
from launcher.config.problems import KeyPath, Problem
from launcher.config.tree import Node

WAIT_AFTER_LOSS = 5
log = logging.getLogger(__name__)


class EditDebouncer:
    def __init__(
        self,
        source: Source,
        environ: Mapping[str, str],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._source = source
        self._environ = environ
        self._clock = clock
        self._seen: Stamp | None = None
        self._due_at: float | None = None  # This is set once the edit has been examined.

    def is_due(self, running: Config, last_read: Stamp | None) -> bool:
        """Tells a polling caller whether to reload. The files must look the same twice."""
        stamp = self._source.stamp()
        if stamp is None or stamp == last_read or stamp != self._seen:
            self._seen, self._due_at = stamp, None
            return False
        if self._due_at is None:
            self._due_at = self._clock() + self._wait(running)
        return self._clock() >= self._due_at and stamp == self._source.stamp()

    def _wait(self, running: Config) -> float:
        try:
            saved = loader.read(self._source, self._environ)
        except Exception:  # The reload will report the error and change nothing.
            return 0
        loss = _first_loss(running.own.written, saved.written, ())
        if loss is None:
            return 0
        log.warning("%s; waiting %d s, as the file may be half written", loss, WAIT_AFTER_LOSS)
        return WAIT_AFTER_LOSS


def _first_loss(before: Node, after: Node | None, key: KeyPath) -> Problem | None:
    if after is None:
        return Problem(before.location, key, "is gone")
    if isinstance(before.value, dict | list):
        pairs = ((step, child, after.child(step)) for step, child in before.children())
        losses = (_first_loss(old, new, (*key, step)) for step, old, new in pairs)
        return next(filter(None, losses), None)
    if isinstance(after.value, dict | list):
        return None
    old, new = (scalars.as_written(value).rstrip() for value in (before.value, after.value))
    is_cut = old != new and old.startswith(new)
    return Problem(after.location, key, "has lost its end") if is_cut else None
