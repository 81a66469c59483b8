"""Holds all that is kept of the past, and gives each part its file and its share of the limits."""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import time
from pathlib import Path

from launcher.activity import store
from launcher.activity.captures import Captures
from launcher.activity.journal import Entry, Journal
from launcher.activity.kept_lines import LineCutter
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
_ENDINGS = ("stopped", "killed")
_JUST_AFTER = 0.001

log = logging.getLogger(__name__)


class History:
    def __init__(self, mask: Masker) -> None:
        self.started = time.time()
        self.rows = ActivityRows()
        self.captures = Captures(mask)
        self._cutter = LineCutter()
        self.logs = Journal(self._cutter.by_error)
        self.states = Journal()
        self.states.add(Entry(self.started, "", "started"))
        self.metrics = Metrics()
        self._folder = paths.history_dir()
        self._claim: int | None = None  # This descriptor holds the lock on the folder.
        self._keeper: asyncio.Task[None] | None = None
        self._has_had_the_folder = False
        self._max_age = math.inf

    async def configure(self, settings: Settings) -> None:
        if self._keeper:
            self._keeper.cancel()
        if not settings.history.enabled:
            await self._leave_folder()
        elif obstacle := self._take_folder():
            log.warning("history stays in memory for now: %s %s", self._folder, obstacle)
        await self._place(settings)
        self._keeper = asyncio.create_task(self._keep(settings))

    def add(self, record: Record) -> None:
        self.rows.add(store.as_row(record, self._cutter.in_error))
        self.metrics.count(record)
        self.captures.keep(record)
        self._cutter.note_error(record)

    def note_line(self, line: Line) -> None:
        entry = Entry(line.time, line.model or "", line.message)
        if line.is_worth_keeping and (text := self._cutter.by_shape(entry)):
            self.logs.add(entry._replace(text=text))

    async def restate(self) -> None:
        """Notes again each present state that the timeline no longer ends with.

        It may have been pruned, deleted with its file, or followed by another launcher's.
        """
        last = {it.model: it for it in await self.states.latest_of_each(math.inf)}
        for own in self._present_states():
            if (found := last.get(own.model)) is None:
                self.states.add(own._replace(time=max(own.time, time.time() - self._max_age)))
            elif found.text != own.text and found.time > own.time:
                self.states.add(own._replace(time=found.time + _JUST_AFTER))

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
        self.states.add(Entry(time.time(), "", "stopped"))
        for part in (self.rows, self.captures, self.states, self.logs):
            await part.close()
        self._release()

    async def _keep(self, settings: Settings) -> None:
        tidied = time.monotonic()
        while True:
            await asyncio.sleep(CLAIM_EVERY if settings.history.enabled else TIDY_EVERY)
            if settings.history.enabled and not self._has_folder():
                had_a_claim = self._claim is not None
                self._release()
                if not (obstacle := self._take_folder()):
                    log.info("history is now kept in %s", self._folder)
                elif had_a_claim:
                    log.warning("history stays in memory for now: %s %s", self._folder, obstacle)
                if had_a_claim or not obstacle:
                    await asyncio.shield(self._place(settings))
            if time.monotonic() - tidied >= TIDY_EVERY:
                tidied = time.monotonic()
                await self._tidy(settings)

    async def _place(self, settings: Settings) -> None:
        def share(name: str, parts: int) -> tuple[Path | None, Limits]:
            limits = Limits(history.max_size // parts, history.max_age)
            return None if self._claim is None else self._folder / f"{name}.sqlite", limits

        history, wanted = settings.history, settings.metrics_max_in_memory
        self._max_age = history.max_age
        is_new_here = self._claim is not None and not self._has_had_the_folder
        self._has_had_the_folder |= is_new_here
        # Each file is read at once, before this run's entries join those of the last.
        self.logs.configure(*share("logs", 8))
        last_line = await self.logs.last_saved() if is_new_here else []
        self.states.configure(*share("timeline", 16))
        if is_new_here:
            self._end_the_last_run(await self.states.last_saved(of_each=True), last_line)
        path, limits = share("bodies", 4)
        in_memory = int(settings.capture_buffer * (1 << 20))
        self.captures.configure(path if history.bodies else None, limits, in_memory)
        path, limits = share("activity", 4)
        own_file = settings.store.file if settings.store else None
        rows_in_memory = min(wanted, 1 << 62) if wanted > 0 else DEFAULT_ROWS_IN_MEMORY
        await self.rows.configure(own_file or path, rows_in_memory, None if own_file else limits)
        await self._tidy(settings)

    def _end_the_last_run(self, states: list[Entry], last_line: list[Entry]) -> None:
        """A launcher that was killed took its models along, some time after its last log line."""
        for entry in (it for it in states if it.text not in _ENDINGS):
            time_of_death = max(it.time for it in (*states, *last_line)) + _JUST_AFTER
            self.states.add(Entry(time_of_death, entry.model, "killed"), is_own=False)

    async def _leave_folder(self) -> None:
        """Ends this run in the file, or the next one would take it to have been killed."""
        if self._claim is not None:
            for own in self._present_states():
                self.states.add(Entry(time.time(), own.model, "stopped"), is_own=False)
            await self.states.flush()
        self._release()

    async def _tidy(self, settings: Settings) -> None:
        for part in (self.rows, self.captures, self.states, self.logs):
            await part.tidy()
        await self.restate()
        if self._claim is not None:
            age = settings.history.max_age
            for unused in ("*.damaged*", *(() if settings.history.bodies else ["bodies.*"])):
                await asyncio.to_thread(database.delete_if_old, self._folder, unused, age)

    def _present_states(self) -> list[Entry]:
        return [it for it in self.states.last_added.values() if it.text not in _ENDINGS]

    def _has_folder(self) -> bool:
        """A lock on a folder that has been deleted keeps no other launcher out."""
        try:
            held = None if self._claim is None else os.fstat(self._claim)
            return held is not None and os.path.samestat(held, self._folder.stat())
        except OSError:
            return False

    def _take_folder(self) -> str:
        """Returns the obstacle, if any. Two launchers in one timeline would make no sense."""
        if self._claim is not None:
            return ""
        with contextlib.ExitStack() as on_failure:
            try:
                database.make_private_folder(self._folder)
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
