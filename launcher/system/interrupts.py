"""Ends a running request from outside, with an error that its client can be told."""

import asyncio
import contextlib
from collections.abc import Iterator

from launcher.errors import ApiError

_reasons: dict[asyncio.Task[object], ApiError] = {}


def current_task() -> asyncio.Task[object]:
    task = asyncio.current_task()
    assert task
    return task


def interrupt(task: asyncio.Task[object], reason: ApiError) -> None:
    if task not in _reasons:
        _reasons[task] = reason
        task.add_done_callback(lambda _: _reasons.pop(task, None))
        task.cancel()


@contextlib.contextmanager
def as_errors() -> Iterator[None]:
    """Raises the reason of an interrupt in place of the cancellation that carried it."""
    try:
        yield
    except asyncio.CancelledError:
        # If the client has left too, a second cancellation is pending and goes on.
        if (reason := _reasons.pop(current_task(), None)) and not current_task().uncancel():
            raise reason from None
        raise
