"""Records the finished requests. Rows are written on a thread, so no request waits for the disk.

A reader first has the pending rows written, so it sees every request that has ended.
"""

import asyncio
import logging
import sqlite3
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from launcher.activity import store
from launcher.activity.captures import Captures
from launcher.activity.metrics import Metrics
from launcher.activity.records import Record
from launcher.activity.storage import MOST_UNWRITTEN, ActivityStorage
from launcher.config.schema import Settings
from launcher.errors import ApiError
from launcher.system.publisher import Publisher

BATCH_WAIT = 0.25
RETRY_WAIT = 2
DEFAULT_ROWS_IN_MEMORY = 1000
T = TypeVar("T")
log = logging.getLogger(__name__)


class History:
    def __init__(self) -> None:
        self.captures = Captures()
        self.metrics = Metrics()
        self.written: Publisher[int] = Publisher()  # It publishes each new row's id.
        self._thread = ThreadPoolExecutor(1, "activity")
        self._storage = ActivityStorage()
        # The references are weak, so only the captures keep a request's body in memory.
        self._unwritten: deque[tuple[store.Row, weakref.ref[Record]]] = deque(maxlen=MOST_UNWRITTEN)
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._is_overrun = False

    async def configure(self, settings: Settings) -> None:
        """Applies the settings. Trouble with the file is logged, and never raised."""
        path = settings.store.file if settings.store else None
        wanted = settings.metrics_max_in_memory
        rows_in_memory = min(wanted, 1 << 62) if wanted > 0 else DEFAULT_ROWS_IN_MEMORY
        await self._write()
        if path != self._storage.path:  # The rows that they belong to stay in the old store.
            self.captures.resize(0)
        async with self._writing:
            await self._on_thread(lambda: self._storage.configure(path, rows_in_memory))
        await self._write()
        self.captures.resize(int(settings.capture_buffer * (1 << 20)))

    def add(self, record: Record) -> None:
        if len(self._unwritten) == MOST_UNWRITTEN and not self._is_overrun:
            self._is_overrun = True
            log.error("activity arrives faster than it can be written, so the oldest rows are lost")
        self._unwritten.append((store.as_row(record), weakref.ref(record)))
        self.metrics.count(record)
        self.captures.keep(record)
        self._write_soon()

    async def read(self, query: Callable[[store.Store], T]) -> T:
        await self.settle()
        try:
            return await self._on_thread(lambda: self._storage.read(query))
        except sqlite3.Error as error:
            text = f"cannot read {self._storage.path}: {error}"
            raise ApiError(500, "internal_error", text) from None

    async def settle(self) -> None:
        await asyncio.shield(self._write())  # A reader that leaves must not lose the batch.

    async def close(self) -> None:
        await self._write()
        if self._writer:
            self._writer.cancel()
        await self._on_thread(self._storage.close)
        self._thread.shutdown()

    def _write_soon(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._keep_writing())

    async def _keep_writing(self) -> None:
        while self._unwritten or self._storage.is_failing:
            await asyncio.sleep(RETRY_WAIT if self._storage.is_failing else BATCH_WAIT)
            await self._write()

    async def _write(self) -> None:
        async with self._writing:
            batch, self._is_overrun = list(self._unwritten), False
            self._unwritten.clear()
            rows = [row for row, _ in batch]
            row_ids, renumbering = await self._on_thread(lambda: self._storage.write(rows))
            if renumbering:
                self.captures.renumber(renumbering.new_id)
            for row_id, (_, captured) in zip(row_ids, batch, strict=True):
                if record := captured():
                    self.captures.number(record, row_id)
                self.written.publish(row_id)
            if self._storage.is_failing:
                self._write_soon()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
