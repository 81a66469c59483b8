"""Tracks the requests that are waiting or running."""

import asyncio
import contextlib
import itertools

from launcher.activity.records import CLIENT_LEFT, Record
from launcher.errors import ApiError
from launcher.system import interrupts
from launcher.system.publisher import Publisher


class InFlight:
    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.inference_count = 0
        self.changes: Publisher[Record] = Publisher()  # It publishes each arrival and departure.
        self._ids = itertools.count(1)
        self._tasks: dict[int, asyncio.Task[object]] = {}

    def enter(self, record: Record) -> None:
        """Registers a request. Call it from the task that serves the request."""
        record.id = next(self._ids)
        self.records[record.id], self._tasks[record.id] = record, interrupts.current_task()
        self.inference_count += record.is_inference
        self.changes.publish(record)

    def leave(self, record: Record) -> None:
        del self.records[record.id], self._tasks[record.id]
        self.inference_count -= record.is_inference
        self.changes.publish(record)

    def cancel(self, request_id: int) -> bool:
        """Cancels a request, and returns whether there was one with that id."""
        if task := self._tasks.get(request_id):
            # The status is not a 5xx, which a client would retry.
            reason = ApiError(CLIENT_LEFT, "cancelled", "the request was cancelled")
            interrupts.interrupt(task, reason)
        return request_id in self.records

    async def drain(self, grace: float) -> None:
        """Returns once none is left. Those that outlast `grace`, or this call, are cancelled."""
        changed = asyncio.Event()
        try:
            with (
                self.changes.subscribed(lambda _: changed.set()),
                contextlib.suppress(TimeoutError),
            ):
                async with asyncio.timeout(grace):
                    while self.records:
                        changed.clear()
                        await changed.wait()
        finally:
            for request_id in list(self.records):
                self.cancel(request_id)
