"""Starts a keeper ahead of need, since starting Python would be half of a swap's cost."""

import asyncio
import contextlib

from launcher.process.child import Child

_DELAY = 0.05  # The delay keeps it from competing with the request that a load was for.


class Spare:
    def __init__(self) -> None:
        self._timer: asyncio.TimerHandle | None = None
        self._coming: asyncio.Task[Child] | None = None

    def want(self) -> None:
        if not (self._timer or self._coming):
            self._timer = asyncio.get_running_loop().call_later(_DELAY, self._fill)

    def take(self) -> Child:
        """Returns the spare child, or a new one if none is ready."""
        coming = self._coming
        if coming and coming.done() and coming.result().has_keeper:
            self._coming = None
            return coming.result()
        if coming and coming.done():
            self.drop()
        return Child()

    def drop(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._coming:
            self._coming.add_done_callback(_dismiss)
        self._timer = self._coming = None

    def _fill(self) -> None:
        self._timer, self._coming = None, asyncio.create_task(_with_keeper())


def _dismiss(coming: "asyncio.Task[Child]") -> None:
    if not coming.cancelled():
        coming.result().dismiss()


async def _with_keeper() -> Child:
    child = Child()
    with contextlib.suppress(OSError):  # The launch will meet the same error, and report it.
        await child.spawn_keeper()
    return child
