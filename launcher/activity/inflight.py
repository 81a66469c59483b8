"""The requests that are waiting or running."""

import asyncio
import contextlib
import itertools

from launcher.activity.records import Record
from launcher.notices import Notices


class InFlight:
    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.inference_count = 0
        self.changes: Notices[Record] = Notices()  # one that came, or went
        self._ids = itertools.count(1)
        self._tasks: dict[int, asyncio.Task[object]] = {}  # of those that are not cancelled

    def enter(self, record: Record) -> None:
        """To be called from the task that serves it."""
        task = asyncio.current_task()
        assert task
        record.id = next(self._ids)
        self.records[record.id], self._tasks[record.id] = record, task
        self.inference_count += record.is_inference
        self.changes.send(record)

    def leave(self, record: Record) -> None:
        del self.records[record.id]
        self._tasks.pop(record.id, None)
        self.inference_count -= record.is_inference
        self.changes.send(record)

    def cancel(self, request_id: int) -> bool:
        """False if there is no such request."""
        if task := self._tasks.pop(request_id, None):
            task.cancel()
        return request_id in self.records

    async def see_out(self, grace: float) -> None:
        """Returns once none is left. Those that outlast `grace`, or this call, are cancelled."""
        changed = asyncio.Event()
        try:
            with self.changes.heard_by(lambda _: changed.set()), contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    while self.records:
                        changed.clear()
                        await changed.wait()
        finally:
            for request_id in list(self.records):
                self.cancel(request_id)

    def was_cancelled(self, record: Record) -> bool:
        return record.id not in self._tasks
