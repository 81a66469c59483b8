"""Keeps each API key's lists in a file, and in memory whenever the file cannot take them.

Each of the two has a thread, so the event loop does no I/O, and a stuck disk leaves memory usable.
"""

import asyncio
import contextlib
import hashlib
import logging
import math
import sqlite3
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from launcher.storage.database import Limits
from launcher.storage.key_hashes import KeyHashes
from launcher.storage.list_file import ListFile
from launcher.storage.list_tables import Lists, ListTables, NoRoomError, Owner

T = TypeVar("T")
Work = Callable[[ListTables, Owner], T]

SHORT_WAIT = 2  # A request waits these seconds for the disk if it can do without.
LONG_WAIT = 10  # It waits these if it would otherwise fail.
_TIDY_INTERVAL = 60

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Client:
    key: bytes = field(repr=False)
    is_guest: bool  # The launcher has no keys, so this one may be made up.


class NotDeletedError(Exception):
    """The file may still hold the entry. The message says why."""


class _NewSaltError(Exception):
    """The file has only now been opened, so the key has yet to be hashed for it."""


class ListStore:
    def __init__(self, path: Path, memory_size: int) -> None:
        self._file = ListFile(path)
        self._file_thread = ThreadPoolExecutor(1, f"{path.stem}-file")
        self._file_limits = Limits(0, math.inf)
        self._reads_file = self._writes_file = False
        self._salt = b""
        self._hashes = KeyHashes()
        self._is_in_trouble = False
        self._memory: ListTables | None = None
        self._memory_thread = ThreadPoolExecutor(1, f"{path.stem}-memory")
        self._memory_limits = Limits(memory_size, math.inf)
        self._jobs: set[asyncio.Task[Any]] = set()
        self._tidying: asyncio.Task[None] | None = None

    def configure(self, limits: Limits, uses_file: bool) -> None:
        """A file that was in use is still read, so that a reload breaks no conversation."""
        self._file_limits = limits
        self._memory_limits = self._memory_limits._replace(age=limits.age)
        self._writes_file = uses_file
        self._reads_file |= uses_file
        if self._tidying:
            self._tidying.cancel()
        self._tidying = asyncio.create_task(self._keep_tidy())

    async def fetch(
        self, client: Client, names: Sequence[str], is_needed: bool = True
    ) -> dict[str, list[Any]]:
        """Returns those of the named lists that can be had."""
        found: dict[str, list[Any]] = {}

        def read(tables: ListTables, owner: Owner) -> dict[str, list[Any]]:
            return tables.fetch(owner, names, self._file_limits)

        if names and self._memory:
            found = await self._in_memory(client, read)
            names = [it for it in names if it not in found]
        is_stuck = self._is_in_trouble and self._jobs
        if names and self._reads_file and (is_needed or not is_stuck):
            job = self._start(self._in_file(client, read))
            try:
                found |= await self._await(job, LONG_WAIT if is_needed else SHORT_WAIT) or {}
            except asyncio.CancelledError:
                job.cancel()  # Clients that leave could otherwise queue reads without bound.
                raise
        return found

    async def put(self, client: Client, lists: Lists, may_write: bool = True) -> None:
        """Keeps the lists together. Unless the disk is in trouble, they now outlive a crash."""
        # In trouble, one write at a time tries the file again, and no request waits for it.
        if may_write and self._writes_file and not (self._is_in_trouble and self._jobs):
            job = self._start(self._write(client, lists))
            if not self._is_in_trouble and await self._await(job, SHORT_WAIT):
                if self._memory:  # An older list of the same name would hide this one.
                    await self._in_memory(client, lambda it, who: _delete(it, who, list(lists)))
                return
        if not await self._in_memory(client, _putting(lists, self._memory_limits)):
            log.warning("stored %s: one is too large for its key's share", self._file.path.stem)

    async def delete(self, client: Client, names: Sequence[str]) -> None:
        """Drops the entries that hold these lists. Raises NotDeletedError."""
        is_held = False

        def delete(tables: ListTables, owner: Owner) -> bool:
            nonlocal is_held
            is_held = bool(tables.fetch(owner, names, Limits(0, math.inf)))
            if _delete(tables, owner, names):
                self._file.wipe_log()
            return True

        if names and self._reads_file:
            job = self._start(self._in_file(client, delete))
            if not await self._await(job, LONG_WAIT) and (is_held or not job.done()):
                raise NotDeletedError(f"{self._file.path.name} cannot be written")
        if names and self._memory:
            await self._in_memory(client, lambda tables, owner: _delete(tables, owner, names))

    async def close(self) -> None:
        if self._tidying:
            self._tidying.cancel()
        self._reads_file = self._writes_file = False
        if self._jobs:
            await asyncio.wait(self._jobs, timeout=SHORT_WAIT)
        closing = asyncio.wrap_future(self._file_thread.submit(self._close_file))
        await asyncio.wait([closing], timeout=SHORT_WAIT)
        self._hashes.close()
        self._file_thread.shutdown(wait=False)

    async def _write(self, client: Client, lists: Lists) -> bool:
        has_fitted = await self._in_file(client, _putting(lists, self._file_limits), creates=True)
        if has_fitted and self._is_in_trouble:
            self._is_in_trouble = False
            log.info("%s is in use again", self._file.path)
        return bool(has_fitted)

    async def _in_memory(self, client: Client, work: Work[T]) -> T:
        def run() -> T:
            self._memory = self._memory or ListTables.in_memory()
            return work(self._memory, Owner(hashlib.sha256(client.key).digest(), client.is_guest))

        return await asyncio.wrap_future(self._memory_thread.submit(run))

    async def _in_file(self, client: Client, work: Work[T], creates: bool = False) -> T | None:
        salt = self._salt
        owner = Owner(salt and await self._hashes.of(client.key, salt), client.is_guest)

        def run(tables: ListTables) -> T:
            if tables.salt != salt:
                self._salt = tables.salt
                raise _NewSaltError
            return work(tables, owner)

        with contextlib.suppress(_NewSaltError):
            return await asyncio.wrap_future(self._file_thread.submit(self._file.use, run, creates))
        return await self._in_file(client, work, creates)

    def _start(self, job: Coroutine[None, None, T]) -> asyncio.Task[T | None]:
        """A job on the file goes on when its request stops waiting. If it fails, it gives None."""

        async def run() -> T | None:
            try:
                return await job
            except Exception as error:  # Whatever the file holds, it must fail no request.
                self._note_trouble(str(error) or type(error).__name__)
                return None

        self._jobs.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._jobs.discard)
        return task

    async def _await(self, job: asyncio.Task[T | None], seconds: float) -> T | None:
        await asyncio.wait([job], timeout=seconds)
        if job.done():
            return job.result()
        self._note_trouble(f"it gave no answer in {seconds} s")
        return None

    def _note_trouble(self, reason: str) -> None:
        if not self._is_in_trouble:
            self._is_in_trouble = True
            log.warning("cannot use %s, so memory stands in for it: %s", self._file.path, reason)

    async def _keep_tidy(self) -> None:
        """Works in batches, so that requests get their turns in between."""

        async def tidy_file() -> bool:
            job = self._file_thread.submit(self._file.tidy, self._file_limits)
            return await asyncio.wrap_future(job)

        while True:
            has_more = None
            if self._reads_file:
                has_more = await asyncio.shield(self._start(tidy_file()))
            if self._memory:
                pruning = self._memory_thread.submit(self._memory.prune, self._memory_limits)
                has_more = await asyncio.wrap_future(pruning) or has_more
            await asyncio.sleep(0 if has_more else _TIDY_INTERVAL)

    def _close_file(self) -> None:
        with contextlib.suppress(OSError, sqlite3.Error):
            if self._salt:  # The latest uses have yet to be noted.
                self._file.tidy(self._file_limits)
        self._file.close()


def _putting(lists: Lists, limits: Limits) -> Work[bool]:
    def put(tables: ListTables, owner: Owner) -> bool:
        with contextlib.suppress(NoRoomError):
            tables.put(owner, lists, limits)
            return True
        return False

    return put


def _delete(tables: ListTables, owner: Owner, names: Sequence[str]) -> bool:
    return sum(tables.delete(owner, name) for name in names) > 0
