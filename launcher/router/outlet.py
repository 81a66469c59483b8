"""The client's side of one reply.

Headers go out as late as they can, because until then a failure can still have its HTTP status.
After that, failures go into the stream. A write waits for the client, so a slow one slows its own
reply and costs no memory.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import web
from multidict import CIMultiDict

from launcher.activity.records import Record

STALLED_READER = 120  # seconds; a client that reads nothing must not hold its model for ever
KEEP_ALIVE_INTERVAL = 10
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class ClientGoneError(Exception):
    pass


class Outlet:
    def __init__(self, request: web.Request, record: Record) -> None:
        self.request = request
        self.record = record
        self.has_replied = False  # something of the model's has gone out
        self._turn = asyncio.Lock()
        self._last_write = time.monotonic()
        self.response = web.StreamResponse()
        self._is_a_stream = False

    @property
    def is_open(self) -> bool:
        return self.response.prepared

    def expect_stream(self, content_type: str) -> None:
        self._is_a_stream = True
        self.add_headers({"Content-Type": content_type, **UNBUFFERED})

    def add_headers(self, headers: CIMultiDict[str] | dict[str, str]) -> None:
        if not self.is_open:
            self.response.headers.update(headers)

    def adopt(self, status: int, headers: CIMultiDict[str]) -> None:
        """A server's own head, in place of whatever was expected."""
        if not self.is_open:
            self._is_a_stream = False
            self.response = web.StreamResponse(status=status, headers=headers)

    async def open(self) -> None:
        self.has_replied |= not self._is_a_stream or self.response.status != 200
        await self.fill(b"")

    async def write(self, data: bytes) -> None:
        """Raises ClientGoneError, as all writing does."""
        if data:
            self.has_replied = True
            await self.fill(data)

    async def fail(self, last_words: bytes) -> None:
        if self._is_a_stream:
            await self.write(last_words)
        else:
            self._abort()  # or half a body would look whole

    async def fill(self, data: bytes) -> None:
        """For bytes of the launcher's own, which any reply could follow."""
        try:
            async with self._turn, asyncio.timeout(STALLED_READER):
                if not self.is_open:
                    await self.response.prepare(self.request)
                    self.record.reply_headers = self.response.headers
                await self.response.write(data)
        except (ConnectionError, TimeoutError) as error:
            self._abort()
            raise ClientGoneError from error
        self._last_write = time.monotonic()
        self.record.sent(data)

    def _abort(self) -> None:
        if self.request.transport:
            self.request.transport.abort()

    @contextlib.asynccontextmanager
    async def kept_alive(
        self, after: float, sign_of_life: Callable[[], bytes]
    ) -> AsyncIterator[None]:
        """Opens the stream after `after` seconds at the latest, and then never leaves it silent."""
        task = asyncio.create_task(self._keep_alive(after, sign_of_life))
        try:
            yield
        finally:
            task.cancel()

    async def _keep_alive(self, after: float, sign_of_life: Callable[[], bytes]) -> None:
        interval = min(after, KEEP_ALIVE_INTERVAL)
        with contextlib.suppress(ClientGoneError):
            while True:
                left = self._last_write + (interval if self.is_open else after) - time.monotonic()
                if left > 0 or not self._is_a_stream:
                    await asyncio.sleep(min(left, interval) if left > 0 else interval)
                else:
                    await self.fill(sign_of_life())
