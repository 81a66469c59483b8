"""The finished requests. No request waits for the disk: rows are written in batches, on a thread.

They are worked out in batches too, which takes a fraction of the CPU that one at a time does. A
reader first has the batch dealt with, so it sees every request that has ended.
"""

import asyncio
import contextlib
import logging
import sqlite3
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from launcher.activity import store
from launcher.activity.captures import Captures
from launcher.activity.meters import Meters
from launcher.activity.records import Record
from launcher.config.schema import Settings
from launcher.errors import ApiError
from launcher.notices import Notices

BATCH_WAIT = 0.25
RETRY_WAIT = 2
MOST_UNWRITTEN = 20_000  # while the file cannot be written; then the oldest are lost
DEFAULT_ROWS_IN_MEMORY = 1000
_LARGEST_BATCH = 1 << 20  # bytes that its records may hold on to
T = TypeVar("T")
log = logging.getLogger(__name__)


class History:
    def __init__(self) -> None:
        self.captures = Captures()
        self.meters = Meters()
        self.written: Notices[int] = Notices()  # a new row's id
        self._thread = ThreadPoolExecutor(1, "activity")
        self._store: store.Store | None = None
        self._rows_in_memory = DEFAULT_ROWS_IN_MEMORY
        self._ended: list[Record] = []
        self._ended_size = 0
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
        self.digest()
        self.captures.reset(int(settings.capture_buffer * (1 << 20)))

    def add(self, record: Record) -> None:
        record.ended = time.monotonic()
        self._ended.append(record)
        self._ended_size += record.size
        if self._ended_size > _LARGEST_BATCH:
            self.digest()
        self._write_soon()

    def digest(self) -> None:
        """Brings the meters and the captures up to date."""
        ended, self._ended, self._ended_size = self._ended, [], 0
        for record in ended:
            self._unwritten.append((store.as_row(record), weakref.ref(record)))
            self.meters.count(record)
            self.captures.keep(record)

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
        while self._unwritten or self._ended:
            await asyncio.sleep(RETRY_WAIT if self._is_failing else BATCH_WAIT)
            await self._write()

    async def _write(self) -> None:
        self.digest()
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
