"""Keeps timed entries, such as the log's lines, in a file that is bounded by age and size."""

import asyncio
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from launcher.activity.worker import DatabaseWorker
from launcher.chat import codec
from launcher.storage import database
from launcher.storage.database import Layout, Limits

LAYOUT = Layout(
    1,
    (
        "CREATE TABLE entries (time REAL NOT NULL, model TEXT NOT NULL, text TEXT NOT NULL)",
        "CREATE INDEX entries_by_time ON entries (time)",
        "CREATE INDEX entries_by_model ON entries (model, time)",
    ),
)
MOST_UNWRITTEN = 10_000
BATCH_WAIT = 0.2
RETRY_WAIT = 5
_LATEST = "SELECT * FROM entries WHERE time < ? ORDER BY time DESC LIMIT 1"
_LATEST_OF_EACH = "SELECT max(time), model, text FROM entries WHERE time < ? GROUP BY model"


class Entry(NamedTuple):
    time: float
    model: str  # It is empty for the launcher itself.
    text: str


@dataclass(frozen=True)
class Range:
    start: float = 0
    end: float = math.inf
    model: str | None = None
    only_models: bool = False  # This leaves out the launcher's own entries.

    def holds(self, entry: Entry) -> bool:
        is_wanted = self.model in (None, entry.model) and bool(entry.model or not self.only_models)
        return is_wanted and self.start <= entry.time < self.end

    def where(self) -> str:
        model = " AND model = :model" if self.model is not None else ""
        return f"time >= :start AND time < :end AND (model != '' OR NOT :only_models){model}"


class Journal:
    """With no file, or while it cannot be written, the latest entries stay in memory."""

    def __init__(self, edit: Callable[[Entry], Entry] = lambda entry: entry) -> None:
        """`edit` sees each entry just before it is written, and never sooner than BATCH_WAIT."""
        self.last_added: dict[str, Entry] = {}  # This has each model's latest entry of this run.
        self._edit = edit
        self._file = DatabaseWorker(LAYOUT)
        self._limits = Limits(0, math.inf)
        self._unwritten: deque[Entry] = deque(maxlen=MOST_UNWRITTEN)
        self._writing = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._has_work = asyncio.Event()
        self._writer = asyncio.create_task(self._keep_writing())

    def configure(self, path: Path | None, limits: Limits) -> None:
        self._file.move_to(path)
        self._limits = limits
        self._has_work.set()

    def add(self, entry: Entry, is_own: bool = True) -> None:
        """Any thread may call it. An entry about an earlier run is not this one's own."""
        if is_own:
            self.last_added[entry.model] = entry
        self._unwritten.append(entry)
        if self._file.path and not (self._has_work.is_set() or self._writer.done()):
            self._loop.call_soon_threadsafe(self._has_work.set)

    async def read(self, wanted: Range, most: int) -> list[Entry]:
        """Returns the latest entries in the range, oldest first."""
        query = f"SELECT * FROM entries WHERE {wanted.where()} ORDER BY time DESC, rowid DESC"
        saved, unsaved = await self._select(f"{query} LIMIT {most}", vars(wanted))
        entries = *reversed(saved), *filter(wanted.holds, unsaved)
        return sorted(entries, key=lambda it: it.time)[-most:]

    async def latest_of_each(self, before: float) -> list[Entry]:
        saved, unsaved = await self._select(_LATEST_OF_EACH, [before])
        entries = sorted((*saved, *unsaved), key=lambda it: it.time)
        return sorted({it.model: it for it in entries if it.time < before}.values())

    async def last_saved(self, of_each: bool = False) -> list[Entry]:
        """Returns the file's latest entry, or that of each model."""
        return (await self._select(_LATEST_OF_EACH if of_each else _LATEST, [math.inf]))[0]

    async def tidy(self) -> None:
        if self._file.path:
            await self._file.write(lambda db: _prune(db, self._limits))

    async def flush(self) -> None:
        await self._write(MOST_UNWRITTEN)

    async def close(self) -> None:
        await self.flush()
        self._writer.cancel()
        await self._file.close()

    async def _select(
        self, query: str, values: list[float] | dict[str, object]
    ) -> tuple[list[Entry], list[Entry]]:
        def select(db: sqlite3.Connection) -> list[Entry]:
            return [*map(Entry._make, db.execute(query, values))]

        async with self._writing:
            saved = await self._file.read(select) if self._file.path else None
            return saved or [], list(self._unwritten)

    async def _keep_writing(self) -> None:
        while await self._has_work.wait():
            count = len(self._unwritten)
            await asyncio.sleep(BATCH_WAIT)
            if not await self._write(count):
                await asyncio.sleep(RETRY_WAIT)
            self._has_work.clear()
            if self._file.path and self._unwritten:
                self._has_work.set()

    async def _write(self, count: int) -> bool:
        async with self._writing:
            if not (self._file.path and (count := min(count, len(self._unwritten)))):
                return True
            batch = [self._edit(self._unwritten.popleft()) for _ in range(count)]
            is_written = await self._file.write(lambda db: _insert(db, batch, self._limits))
            if not is_written:
                room = MOST_UNWRITTEN - len(self._unwritten)
                self._unwritten.extendleft(batch[::-1][:room])
            return is_written


def _insert(db: sqlite3.Connection, entries: list[Entry], limits: Limits) -> None:
    storable = ((it.time, *map(codec.without_surrogates, it[1:])) for it in entries)
    db.executemany("INSERT INTO entries VALUES (?, ?, ?)", storable)
    if database.size(db) > limits.size:
        _prune(db, limits)


def _prune(db: sqlite3.Connection, limits: Limits) -> None:
    """Takes from whoever has written most, so that one noisy model cannot push out the others."""
    db.execute("DELETE FROM entries WHERE time < ?", [time.time() - limits.age])
    largest = "SELECT model, count(*) FROM entries GROUP BY model ORDER BY total(length(text)) DESC"
    oldest = "SELECT rowid FROM entries WHERE model = ? ORDER BY time LIMIT ?"
    while database.size(db) > limits.size and (found := db.execute(largest).fetchone()):
        db.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})", [found[0], found[1] // 5 + 1])
