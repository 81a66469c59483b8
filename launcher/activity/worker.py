"""Runs the work on one of the history's databases on a thread, so no request waits for a disk."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from launcher.storage import database
from launcher.storage.database import Database, Layout

T = TypeVar("T")
log = logging.getLogger(__name__)


class DatabaseWorker:
    """Trouble is logged once, and so is the recovery. Meanwhile, every result is None."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._database = Database(None, layout)
        self._thread = ThreadPoolExecutor(1, "history")
        self._is_failing = False

    @property
    def path(self) -> Path | None:
        return self._database.path

    def move_to(self, path: Path | None) -> None:
        if path != self.path:
            self._thread.submit(self._database.close)
            self._database, self._is_failing = Database(path, self._layout), False

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._database.use, work))
        except database.ERRORS as error:
            if not self._is_failing:
                self._is_failing = True
                cause = getattr(error, "strerror", None) or error
                log.error("%s cannot be used: %s", self.path, cause)
            return None

    async def write(self, work: Callable[[sqlite3.Connection], object]) -> bool:
        """Tells whether it was written."""
        is_written = await self.read(lambda db: [work(db)]) is not None
        if is_written and self._is_failing:
            self._is_failing = False
            log.info("%s can be used again", self.path)
        return is_written

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._database.close))
        self._thread.shutdown()
