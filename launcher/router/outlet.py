"""The client's side of one reply.

Headers go out as late as they can, because until then a failure can still have its HTTP status.
After that, failures go into the stream. A write waits for the client, so a slow one slows its own
reply and costs no memory.
"""

import asyncio
import contextlib
import fcntl
import termios
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from aiohttp import web
from multidict import CIMultiDict

from launcher.activity.records import Record

KEEP_ALIVE_INTERVAL = 10
_LOOKS = 4  # at a client that holds up a write, in each time-out
_SMALL = 8192  # well below what a transport buffers before it makes a writer wait
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class ClientGoneError(Exception):
    pass


class Outlet:
    def __init__(self, request: web.Request, record: Record, patience: float) -> None:
        """A client that reads nothing for `patience` seconds must not go on holding its model."""
        self._patience = patience
        self.request = request
        self.record = record
        self.is_open = False
        self.has_replied = False  # something of the model's has gone out
        self._transport: asyncio.Transport | None = None  # once the headers are out
        self._last_write = time.monotonic()
        self._is_a_stream = False

    @cached_property
    def response(self) -> web.StreamResponse:
        return web.StreamResponse()

    @cached_property
    def _turn(self) -> asyncio.Lock:
        return asyncio.Lock()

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

    def start_over(self) -> None:
        """Forgets the head of a server that has failed."""
        self.adopt(200, CIMultiDict())

    async def open(self) -> None:
        self.has_replied |= not self._is_a_stream or self.response.status != 200
        await self.fill(b"")

    async def write(self, data: bytes) -> None:
        """Raises ClientGoneError, as all writing does."""
        if data:
            if not self.has_replied:
                self.has_replied, self.record.first_byte = (
                    True,
                    time.monotonic() - self.record.began,
                )
            await self.fill(data)

    async def fail(self, last_words: bytes) -> None:
        if self._is_a_stream:
            await self.write(last_words)
        else:
            self._abort()  # or half a body would look whole

    async def fill(self, data: bytes) -> None:
        """For bytes of the launcher's own, which any reply could follow."""
        try:
            transport = self._transport
            if transport and len(data) < _SMALL and not transport.get_write_buffer_size():
                await self.response.write(data)  # which cannot wait, and so needs no timer
            else:
                await self._write_patiently(data)
        except ConnectionError as error:
            self._abort()
            raise ClientGoneError from error
        self._last_write = time.monotonic()
        self.record.sent(data)

    async def _write_patiently(self, data: bytes) -> None:
        async with self._turn:
            self._look_later()
            try:
                if not self.is_open:
                    self.is_open = True
                    await self.response.prepare(self.request)
                    self.record.reply_headers = self.response.headers
                    self._transport = self.request.transport
                await self.response.write(data)
            finally:
                self._next_look.cancel()

    def _look_later(self, backlog: object = None, looks_left: int = _LOOKS) -> None:
        """How long a write waits says nothing: megabytes may have to be read before it ends."""

        def look() -> None:
            if (now := _backlog(self.request)) != backlog:
                self._look_later(now)
            elif looks_left > 1:
                self._look_later(now, looks_left - 1)
            else:
                self._abort()

        self._next_look = asyncio.get_running_loop().call_later(self._patience / _LOOKS, look)

    def _abort(self) -> None:
        if self.request.transport:
            self.request.transport.abort()

    @contextlib.contextmanager
    def kept_alive(self, after: float, sign_of_life: Callable[[], bytes]) -> Iterator[None]:
        """Opens the stream within `after` seconds, unless that is 0, and never leaves it silent."""
        task = asyncio.create_task(self._keep_alive(after, sign_of_life)) if after else None
        try:
            yield
        finally:
            if task:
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


def _backlog(request: web.Request) -> tuple[int, bytes]:
    """What the client has yet to take, from our buffer and from the kernel's."""
    transport, in_kernel = request.transport, b""
    if transport is None:
        return 0, in_kernel
    if connection := transport.get_extra_info("socket"):
        with contextlib.suppress(OSError, ValueError):  # only Linux tells, and only while open
            in_kernel = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
    return transport.get_write_buffer_size(), in_kernel
