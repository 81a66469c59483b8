"""Keeps the latest requests and replies whole. They reach the disk only if the owner asks."""

import asyncio
import math
import sqlite3
from collections import OrderedDict, deque
from pathlib import Path
from urllib.parse import unquote_plus

from launcher.activity import capture_tables
from launcher.activity.capture_tables import Capture
from launcher.activity.records import OVERHEAD, Record, is_credential, redacted
from launcher.activity.worker import DatabaseWorker
from launcher.chat import codec
from launcher.storage.database import Limits
from launcher.system.logs import Masker

BATCH_WAIT = 0.25
_LARGEST_FOR_A_FILE = 32 << 20  # A reply is held in memory until it has ended.
_MOST_REPLAYS = 2000


class Captures:
    """A capture is known by its request's arrival, in microseconds, which its row also has."""

    def __init__(self, mask: Masker) -> None:
        self._mask = mask
        self._database = DatabaseWorker(capture_tables.LAYOUT)
        self._limits = Limits(0, math.inf)
        self._room = 0
        self._unwritten: deque[Record] = deque()
        self._unwritten_size = 0
        self._replays: OrderedDict[int, object] = OrderedDict()
        self._writer: asyncio.Task[None] | None = None

    def configure(self, path: Path | None, limits: Limits, in_memory: int) -> None:
        self._database.move_to(path)
        self._limits = limits if path else Limits(in_memory, limits.age)
        self._room = max(in_memory, min(limits.size, _LARGEST_FOR_A_FILE)) if path else in_memory

    def room_beside(self, request_body: bytes) -> int:
        """Returns the room for the reply, which is negative if the request alone is too large."""
        return self._room - len(request_body) - OVERHEAD

    def keep(self, record: Record) -> None:
        if not record.is_captured:
            return
        self._unwritten.append(record)
        self._unwritten_size += record.size
        while self._unwritten_size > 4 * self._room and self._unwritten:  # The thread is behind.
            self._unwritten_size -= self._unwritten.popleft().size
        if record.replay:
            self._replays[record.stamp] = record.replay
            if len(self._replays) > _MOST_REPLAYS:
                self._replays.popitem(last=False)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._keep_writing())

    async def present(self, arrivals: list[int]) -> set[int]:
        await self._write()
        return await self._database.read(lambda db: capture_tables.present(db, arrivals)) or set()

    async def get(self, arrived: int) -> Capture | None:
        await self._write()
        return await self._database.read(lambda db: capture_tables.get(db, arrived))

    def replay_of(self, arrived: int) -> object:
        """Returns what the proxy needs to work the steps out again. It does not last a restart."""
        return self._replays.get(arrived)

    async def tidy(self) -> None:
        await self._database.write(lambda db: capture_tables.expire(db, self._limits))

    async def close(self) -> None:
        await self._write()
        if self._writer:
            self._writer.cancel()
        await self._database.close()

    async def _keep_writing(self) -> None:
        while self._unwritten:
            await asyncio.sleep(BATCH_WAIT)
            await self._write()

    async def _write(self) -> None:
        batch, self._unwritten, self._unwritten_size = self._unwritten, deque(), 0
        mask = self._mask.in_bytes if self._database.path else bytes  # Reading masks them too.

        def write(db: sqlite3.Connection) -> None:
            for record in batch:
                share = int.from_bytes(record.caller[:2])  # This is too little to guess a key by.
                capture_tables.put(db, record.stamp, share, self._capture(record), mask)
            capture_tables.shrink(db, self._limits)

        if batch:
            await asyncio.shield(self._database.write(write))

    def _capture(self, record: Record) -> Capture:
        def clean(text: str) -> str:
            return self._mask(codec.without_surrogates(text))

        pairs = record.query.split("&")
        query = (it for it in pairs if not is_credential(unquote_plus(it.partition("=")[0])))
        was_passed_through = record.replay is None and record.usage.was_asked
        return Capture(
            clean(record.path),
            clean("&".join(query)),
            redacted(record.request_headers, clean),
            redacted(record.reply_headers, clean),
            {when: clean(text) for when, text in record.first_difference.items()},
            record.notes.get("fixups", []),
            clean(record.error),
            record.request_body,
            record.sent_body or (record.request_body if was_passed_through else b""),
            b"".join(record.reply_pieces),
            record.reply_repair,
        )
