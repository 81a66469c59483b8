"""Streams a reply for as long as its client listens. A slow client loses messages."""

import asyncio
import contextlib
from collections.abc import Callable

from aiohttp import web

from launcher.errors import ApiError
from launcher.proxy.client_stream import UNBUFFERED
from launcher.system import interrupts
from launcher.system.publisher import Publisher

LARGEST_BACKLOG = 2 << 20


class Feed:
    def __init__(self, closing: Publisher[None], content_type: str) -> None:
        self._closing = closing
        self._headers = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()
        self._has_data = asyncio.Event()
        self._has_ended = False

    @property
    def is_full(self) -> bool:
        """Tells whether a message would be lost now, and so need not be made."""
        return len(self._backlog) >= LARGEST_BACKLOG

    def put(self, message: bytes) -> None:
        if not self.is_full:
            self._backlog += message
            self._has_data.set()

    def put_from_any_thread(self, message: bytes) -> None:
        self._loop.call_soon_threadsafe(self.put, message)

    async def run(
        self,
        request: web.Request,
        poll: Callable[[], None] | None = None,
        every: float | None = None,
        after_loss: Callable[[], None] | None = None,
    ) -> web.StreamResponse:
        """Both callbacks may put messages. `poll` is called at least `every` so many seconds."""
        response = web.StreamResponse(headers=self._headers | UNBUFFERED)
        with (
            contextlib.suppress(ConnectionError, ApiError),
            interrupts.as_errors(),
            self._closing.subscribed(self._end),
        ):
            await response.prepare(request)
            while request.method != "HEAD":
                if poll:
                    poll()
                was_full, data, self._backlog = self.is_full, self._backlog, bytearray()
                self._has_data.clear()
                if was_full and after_loss:
                    after_loss()
                await response.write(data)
                if self._has_ended:
                    break
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_data.wait(), every)
        return response

    def _end(self, _: None) -> None:
        self._has_ended = True
        self._has_data.set()
