"""Writes the activity rows on a thread, so that no request waits for the disk.

A reader first has the pending rows written, so it sees every request that has ended.
"""

import asyncio
import contextlib
import logging
import sqlite3
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from launcher.activity import files
from launcher.activity.storage import MOST_UNWRITTEN, ActivityStorage
from launcher.activity.store import Row, Store
from launcher.errors import ApiError
from launcher.storage.database import Limits
from launcher.system.publisher import Publisher

BATCH_WAIT = 0.25
RETRY_WAIT = 2
T = TypeVar("T")
log = logging.getLogger(__name__)


class ActivityRows:
    def __init__(self) -> None:
        self.written: Publisher[int] = Publisher()  # It publishes each new row's id.
        self._thread = ThreadPoolExecutor(1, "activity")
        self._readers = ThreadPoolExecutor(3, "activity-reader")
        self._storage = ActivityStorage()
        self._unwritten: deque[Row] = deque(maxlen=MOST_UNWRITTEN)
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._is_overrun = False

    async def configure(
        self, path: Path | None, rows_in_memory: int, limits: Limits | None
    ) -> None:
        """A file with no `limits` is never pruned. Trouble with it is logged, and never raised."""
        await self._write()
        async with self._writing:
            await self._on_thread(lambda: self._storage.configure(path, rows_in_memory, limits))
        await self._write()

    def add(self, row: Row) -> None:
        if len(self._unwritten) == MOST_UNWRITTEN and not self._is_overrun:
            self._is_overrun = True
            log.error("activity arrives faster than it can be written, so the oldest rows are lost")
        self._unwritten.append(row)
        self._write_soon()

    async def read(self, query: Callable[[Store], T]) -> T:
        """A query has a connection of its own if it can, so that a long one holds up no other."""
        await asyncio.shield(self._write())  # A reader that leaves must not lose the batch.
        if (path := self._storage.path) and not self._storage.is_failing:
            with contextlib.suppress(*files.ERRORS):  # The writer knows what to do about it.
                return await asyncio.wrap_future(self._readers.submit(_read_apart, path, query))
        try:
            return await self._on_thread(lambda: self._storage.read(query))
        except sqlite3.Error as error:
            text = f"cannot read {self._storage.path}: {error}"
            raise ApiError(500, "internal_error", text) from None

    async def tidy(self) -> None:
        await self._on_thread(self._storage.prune)

    async def close(self) -> None:
        await self._write()
        if self._writer:
            self._writer.cancel()
        await self._on_thread(self._storage.close)
        self._thread.shutdown()
        self._readers.shutdown(wait=False, cancel_futures=True)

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
            for row_id in await self._on_thread(lambda: self._storage.write(batch)):
                self.written.publish(row_id)
            if self._storage.is_failing:
                self._write_soon()

    async def _on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))


def _read_apart(path: Path, query: Callable[[Store], T]) -> T:
    with contextlib.closing(Store(path, only_reads=True)) as store:
        return query(store)
