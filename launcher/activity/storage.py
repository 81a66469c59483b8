"""Keeps rows in memory while the activity file cannot be written, and carries them over after.

A row gets its id at once, so that the API can show it. It keeps that id unless the file turns out
to have used it. Everything here blocks, and runs on one thread.
"""

import contextlib
import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from launcher.activity import files
from launcher.activity.store import Row, Store
from launcher.storage.database import Limits, is_damage, result_code

MOST_UNWRITTEN = 20_000
LOCK_WAIT = 2
# After these errors the connection still reads, which a new one on a full disk would not.
_STILL_READABLE = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
T = TypeVar("T")
log = logging.getLogger(__name__)


class ActivityStorage:
    def __init__(self) -> None:
        self.path: Path | None = None
        self.is_failing = False
        self._file: files.ActivityFile | None = None
        self._memory: Store | None = None
        self._rows_in_memory = 0
        self._waiting: deque[Row] = deque(maxlen=MOST_UNWRITTEN)
        self._unsaved = 0  # This also counts the rows that no longer fit in `_waiting`.
        self._first_unsaved = 1
        self._last_saved: Row | None = None  # A file that lacks this row is a different file.
        self._limits: Limits | None = None

    def configure(self, path: Path | None, rows_in_memory: int, limits: Limits | None) -> None:
        """Rows that are only in memory go to the new place at the next write."""
        self._rows_in_memory, self._limits = rows_in_memory, limits
        if path == self.path:
            return
        if self.path is None and self._memory:
            self._waiting += self._memory.latest(MOST_UNWRITTEN)
            self._unsaved = len(self._waiting)
            self._first_unsaved -= self._unsaved
        self._disconnect()
        self.path, self.is_failing, self._last_saved = path, False, None

    def write(self, rows: Sequence[Row]) -> range:
        """Returns the ids of these rows."""
        self._waiting += rows
        if self._unsaved <= MOST_UNWRITTEN < self._unsaved + len(rows):
            self._error(f"over {MOST_UNWRITTEN:,} rows wait in memory, so the oldest are lost")
        self._unsaved += len(rows)
        self._save()
        end = self._first_unsaved + self._unsaved
        return range(end - len(rows), end)

    def prune(self) -> None:
        if self._file and self._limits and not self._file.has_changed():
            try:
                self._file.store.prune(self._limits)
                self._file.checkpoint()
                self._last_saved = self._file.store.row_before(self._first_unsaved)
            except files.ERRORS as error:
                self._handle(error)

    def read(self, query: Callable[[Store], T]) -> T:
        """Answers from the saved rows and the waiting ones. Raises sqlite3.Error."""
        waiting = list(self._waiting), self._first_unsaved + self._lost
        if self._file:
            try:
                with self._file.store.including(*waiting):
                    return query(self._file.store)
            except files.ERRORS as error:
                if not (self.is_failing or is_damage(error)):
                    raise
                self._handle(error)
        memory = self._in_memory()
        with memory.including(*waiting):
            return query(memory)

    def close(self) -> None:
        if self._unsaved:
            self._error(f"the rows that were never written are lost ({self._unsaved:,})")
        self._disconnect()

    @property
    def _lost(self) -> int:
        return self._unsaved - len(self._waiting)

    def _save(self) -> None:
        if self.path is None:
            if self._waiting:
                self._saved(self._insert(self._in_memory(), 0))
                self._in_memory().keep_latest(self._rows_in_memory)
            return
        for _ in range(2):  # The second attempt starts a new file in place of a damaged one.
            try:
                self._save_to_file(self.path)
                return
            except files.ERRORS as error:
                if not self._handle(error):
                    return

    def _save_to_file(self, path: Path) -> None:
        lock_wait = 0 if self.is_failing else LOCK_WAIT  # Retries must not hold up the readers.
        if self._file is None or self._file.has_changed():
            self._disconnect()
            self._file = files.ActivityFile(path, lock_wait)
            last = self._last_saved
            if last and self._file.store.row_before(last[0] + 1) != last:
                self._error("it was deleted, emptied or replaced, so its earlier rows are gone")
            self._first_unsaved = max(self._first_unsaved, self._file.store.next_id())
            self._last_saved = self._file.store.row_before(self._first_unsaved)
        lost = self._lost
        if self._waiting:
            first_id = self._insert(self._file.store, lock_wait)
            if self._file.has_moved():
                raise OSError("it was deleted or replaced during a write")
            self._saved(first_id)
            if self._limits and self._file.store.size > self._limits.size:
                self._file.store.prune(self._limits)
            self._file.checkpoint()
            self._last_saved = self._file.store.row_before(self._first_unsaved)
        if self.is_failing:
            self.is_failing = False
            loss = f", but the oldest rows were lost ({lost:,})" if lost else ""
            log.info("activity file %s: it can be written again%s", self.path, loss)

    def _insert(self, store: Store, lock_wait: float) -> int:
        # Lost rows keep their ids, so that a link to one can never lead to another.
        lowest = max(self._first_unsaved, store.next_id()) + self._lost
        return store.insert(list(self._waiting), lowest, lock_wait)

    def _saved(self, first_id: int) -> None:
        self._first_unsaved, self._unsaved = first_id + len(self._waiting), 0
        self._waiting.clear()

    def _handle(self, error: Exception) -> bool:
        """Returns whether a damaged file was moved aside, so that a new one can take its place."""
        cause, aside = getattr(error, "strerror", None) or error, ""
        if self.path and is_damage(error):
            try:  # It moves before it is closed, because closing would write to it.
                aside = files.move_aside(self.path)
            except OSError as refusal:
                cause = f"{cause}, and it cannot be moved aside: {refusal.strerror}"
        if aside:
            self._last_saved = None
            self._error(f"it is damaged ({cause}), so it was moved to {aside}")
        elif not self.is_failing:
            self.is_failing = True
            self._error(f"it cannot be written, so activity waits in memory: {cause}")
        if result_code(error) not in _STILL_READABLE:
            self._disconnect()
        return bool(aside)

    def _in_memory(self) -> Store:
        self._memory = self._memory or Store(None)
        return self._memory

    def _disconnect(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            if self._memory:
                self._memory.close()
            if self._file:
                self._file.close()
        self._file = self._memory = None

    def _error(self, text: str) -> None:
        log.error("activity file %s: %s", self.path, text)
