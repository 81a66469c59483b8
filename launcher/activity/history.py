"""Holds all that is kept of the past, and gives each part its file and its share of the limits."""

import asyncio
import contextlib
import fcntl
import logging
import os
import re
import time
from collections import deque
from pathlib import Path

from launcher.activity import store
from launcher.activity.captures import Captures
from launcher.activity.journal import Entry, Journal, Range
from launcher.activity.metrics import Metrics
from launcher.activity.records import Record
from launcher.activity.rows import ActivityRows
from launcher.config.schema import Settings
from launcher.storage import database
from launcher.storage.database import Limits
from launcher.system import paths
from launcher.system.logs import Line, Masker

DEFAULT_ROWS_IN_MEMORY = 1000
TIDY_EVERY = 3600
CLAIM_EVERY = 3
_QUOTE_LASTS = 5  # A server has logged an error within these seconds of reporting it.
_UNESCAPED = re.compile(r"[^\\\"'\n]{3,12}")

log = logging.getLogger(__name__)


class History:
    def __init__(self, mask: Masker) -> None:
        self.started = time.time()
        self.rows = ActivityRows()
        self.captures = Captures(mask)
        self.logs = Journal(self._without_quotes)
        self.states = Journal()
        self.states.add(Entry(self.started, "", "started"))
        self.metrics = Metrics()
        self._folder = paths.state_dir() / "history"
        self._claim: int | None = None  # This descriptor holds the lock on the folder.
        self._keeper: asyncio.Task[None] | None = None
        self._quotes: deque[Entry] = deque(maxlen=100)

    async def configure(self, settings: Settings) -> None:
        if self._keeper:
            self._keeper.cancel()
        if not settings.history.enabled:
            self._release()
        elif obstacle := self._take_folder():
            log.warning("history stays in memory for now: %s %s", self._folder, obstacle)
        await self._place(settings)
        self._keeper = asyncio.create_task(self._keep(settings))

    def add(self, record: Record) -> None:
        self.rows.add(store.as_row(record))
        self.metrics.count(record)
        self.captures.keep(record)
        if start := _UNESCAPED.match(record.quote):
            self._quotes.append(Entry(time.time(), record.model, start[0]))

    def note_line(self, line: Line) -> None:
        if line.is_worth_keeping:
            self.logs.add(Entry(line.time, line.model or "", line.message))

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        self.states.add(Entry(time.time(), "", "stopped"))
        for part in (self.rows, self.captures, self.states, self.logs):
            await part.close()
        self._release()

    async def _keep(self, settings: Settings) -> None:
        while settings.history.enabled and self._claim is None:
            await asyncio.sleep(CLAIM_EVERY)
            if not self._take_folder():
                log.info("history is now kept in %s", self._folder)
                await asyncio.shield(self._place(settings))
        while True:
            await asyncio.sleep(TIDY_EVERY)
            await self._tidy(settings)

    async def _place(self, settings: Settings) -> None:
        def share(name: str, parts: int) -> tuple[Path | None, Limits]:
            limits = Limits(history.max_size // parts, history.max_age)
            return None if self._claim is None else self._folder / f"{name}.sqlite", limits

        history, wanted = settings.history, settings.metrics_max_in_memory
        self.logs.configure(*share("logs", 8))
        self.states.configure(*share("timeline", 16))
        path, limits = share("bodies", 4)
        in_memory = int(settings.capture_buffer * (1 << 20))
        self.captures.configure(path if history.bodies else None, limits, in_memory)
        path, limits = share("activity", 4)
        own_file = settings.store.file if settings.store else None
        rows_in_memory = min(wanted, 1 << 62) if wanted > 0 else DEFAULT_ROWS_IN_MEMORY
        await self.rows.configure(own_file or path, rows_in_memory, None if own_file else limits)
        await self._end_the_last_run()
        await self._tidy(settings)

    async def _end_the_last_run(self) -> None:
        """A launcher that was killed took its models along, some time after its last log line."""
        last = await self.states.latest_of_each(self.started)
        if running := [it for it in last if it.text not in ("stopped", "killed")]:
            heard = await self.logs.read(Range(end=self.started), 1)
            time_of_death = max(it.time for it in (*last, *heard)) + 0.001
            for entry in running:
                self.states.add(Entry(time_of_death, entry.model, "killed"))

    async def _tidy(self, settings: Settings) -> None:
        for part in (self.rows, self.captures, self.states, self.logs):
            await part.tidy()
        if self._claim is not None:
            age = settings.history.max_age
            for unused in ("*.damaged*", *(() if settings.history.bodies else ["bodies.*"])):
                await asyncio.to_thread(database.delete_if_old, self._folder, unused, age)

    def _take_folder(self) -> str:
        """Returns the obstacle, if any. Two launchers in one timeline would make no sense."""
        if self._claim is not None:
            return ""
        with contextlib.ExitStack() as on_failure:
            try:
                self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._folder.mkdir(mode=0o700, exist_ok=True)
                on_failure.callback(os.close, claim := os.open(self._folder, os.O_RDONLY))
                os.fchmod(claim, 0o700)
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return "is in use by another launcher"
            except OSError as error:
                return f"cannot be used: {error.strerror}"
            on_failure.pop_all()
        self._claim = claim
        return ""

    def _release(self) -> None:
        if self._claim is not None:
            os.close(self._claim)
        self._claim = None

    def _without_quotes(self, line: Entry) -> Entry:
        """A server logs the same error that it reports, with the same quote of the prompt."""
        for quote in self._quotes:
            is_near = quote.model == line.model and abs(quote.time - line.time) < _QUOTE_LASTS
            if is_near and quote.text in line.text:
                line = line._replace(text=f"{line.text.partition(quote.text)[0]}…")
        return line
