"""The finished requests. No request waits for the disk: rows are written in batches, on a thread.

A reader first has the batch written, so it sees every request that has ended.
"""

import asyncio
import contextlib
import logging
import sqlite3
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from launcher.activity import store
from launcher.activity.captures import Captures
from launcher.activity.records import Record
from launcher.config.schema import Settings
from launcher.errors import ApiError
from launcher.notices import Notices

BATCH_WAIT = 0.25
RETRY_WAIT = 2
MOST_UNWRITTEN = 20_000  # while the file cannot be written; then the oldest are lost
DEFAULT_ROWS_IN_MEMORY = 1000
T = TypeVar("T")
log = logging.getLogger(__name__)


class History:
    def __init__(self) -> None:
        self.captures = Captures()
        self.written: Notices[int] = Notices()  # a new row's id
        self._thread = ThreadPoolExecutor(1, "activity")
        self._store: store.Store | None = None
        self._rows_in_memory = DEFAULT_ROWS_IN_MEMORY
        # Weak, so that only the captures decide how long a request's body stays in memory.
        self._unwritten: deque[tuple[store.Row, weakref.ref[Record]]] = deque(maxlen=MOST_UNWRITTEN)
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._is_failing = False

    async def configure(self, settings: Settings) -> None:
        """Raises LauncherError, and then changes nothing."""
        path = settings.store.file if settings.store else None
        if self._store is None or self._store.path != path:
            opened = await self._on_thread(lambda: store.Store(path))
            await self._write()
            async with self._writing:
                previous, self._store = self._store, opened
            if previous:
                await self._on_thread(previous.close)
        wanted = settings.metrics_max_in_memory
        self._rows_in_memory = min(wanted, 1 << 62) if wanted > 0 else DEFAULT_ROWS_IN_MEMORY
        self.captures.reset(int(settings.capture_buffer * (1 << 20)))

    def add(self, record: Record) -> None:
        self._unwritten.append((store.as_row(record), weakref.ref(record)))
        self.captures.keep(record)
        self._write_soon()

    async def read(self, question: Callable[[store.Store], T]) -> T:
        await self.settle()
        table = self._store
        assert table
        try:
            return await self._on_thread(lambda: question(table))
        except sqlite3.Error as error:
            raise ApiError(500, "internal_error", f"cannot read {table.path}: {error}") from None

    async def settle(self) -> None:
        await asyncio.shield(self._write())  # a reader that leaves must not lose the batch

    async def close(self) -> None:
        await self._write()
        if self._writer:
            self._writer.cancel()
        if self._store:
            with contextlib.suppress(sqlite3.Error):
                await self._on_thread(self._store.close)
        self._thread.shutdown()

    def _write_soon(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        while self._unwritten:
            await asyncio.sleep(RETRY_WAIT if self._is_failing else BATCH_WAIT)
            await self._write()

    async def _write(self) -> None:
        async with self._writing:
            table, batch = self._store, list(self._unwritten)
            if not (table and batch):
                return
            self._unwritten.clear()
            rows = [row for row, _ in batch]
            try:
                row_ids = await self._on_thread(lambda: table.insert(rows, self._rows_in_memory))
            except sqlite3.Error as error:
                if not self._is_failing:
                    log.error(
                        "cannot write to %s, so activity waits in memory: %s", table.path, error
                    )
                self._is_failing = True
                self._unwritten = deque([*batch, *self._unwritten], MOST_UNWRITTEN)
                self._write_soon()
                return
            self._is_failing = False
            for row_id, (_, captured) in zip(row_ids, batch, strict=True):
                if record := captured():
                    self.captures.number(record, row_id)
                self.written.send(row_id)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
