"""Stage 9: writes one reply to the client, streamed or whole.

Headers go out as late as they can, because until then a failure can still have its HTTP status.
After that, a failure goes into the stream, as an overflow always does for Responses. A write waits
for the client, so a slow one slows only its own reply and costs no memory.
"""

import asyncio
import contextlib
import fcntl
import termios
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from urllib.parse import quote

from aiohttp import web
from multidict import CIMultiDict

from launcher.activity.records import Record
from launcher.chat.events import ReplyEvent
from launcher.chat.types import Json
from launcher.config.schema import Settings
from launcher.dialects.base import Dialect, Encoder, StoredItems, Translation
from launcher.dialects.responses.reply import DIALECT as RESPONSES
from launcher.errors import CONTEXT_OVERFLOW, ApiError, ClientGoneError
from launcher.proxy.responses import error_response, json_response

KEEP_ALIVE_INTERVAL = 10
UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_CHECKS = 4  # A client that holds up a write is checked this often in each time-out.
_LONGEST_HEADER = 2000
_FITS_AN_EMPTY_BUFFER = 8192


class ClientStream:
    def __init__(
        self, request: web.Request, record: Record, dialect: Dialect, settings: Settings
    ) -> None:
        self.request = request
        self.record = record
        self.response = web.StreamResponse()
        self.is_open = False  # The headers have gone out.
        self.has_replied = False  # Something of the model's has gone out.
        self.has_fallback = False  # Another target could still take over.
        self._dialect = dialect
        self._settings = settings
        self._encoder: Encoder | None = None
        self._is_a_stream = False
        self._last_write = time.monotonic()
        self._writing = asyncio.Lock()
        self._keeping_alive: asyncio.Task[None] | None = None
        self._next_check: asyncio.TimerHandle | None = None

    @property
    def has_begun(self) -> bool:
        """Tells whether a keep-alive has given the reply an id that it must keep."""
        return self.is_open and self._dialect.keep_alive_opens_the_reply

    def expect(self, translation: Translation | None, streams: bool) -> None:
        """Says what kind of reply is coming, so that keep-alives and errors can suit it."""
        if not (self.has_begun and self._encoder and translation):
            self._encoder = translation.encoder if translation else None
        if streams:
            self._become_a_stream(self._dialect.stream_type)
        if streams and self._settings.keep_alive_after and not self._keeping_alive:
            self._keeping_alive = asyncio.create_task(self._keep_alive())

    def add_servers_headers(self, headers: CIMultiDict[str]) -> None:
        if not self.is_open:
            self.response.headers.update([it for it in headers.items() if it[0] != "Content-Type"])

    def adopt(self, status: int, headers: CIMultiDict[str], is_a_stream: bool) -> None:
        """Takes a server's own head in place of whatever was expected."""
        if not self.is_open:
            self.response = web.StreamResponse(status=status, headers=headers)
            self._is_a_stream = False
        if is_a_stream:
            self._become_a_stream(headers["Content-Type"])

    def start_over(self) -> None:
        """Forgets the head of a server that has failed."""
        self.adopt(200, CIMultiDict(), is_a_stream=False)

    async def deliver(
        self,
        reply: AsyncGenerator[list[ReplyEvent], None],
        store: Callable[[StoredItems], Awaitable[None]],
    ) -> None:
        """Encodes a reply. It is stored before it ends, as the next request may refer to it."""
        encoder, streams = self._encoder, self._is_a_stream
        assert encoder
        events: list[ReplyEvent] = []
        async with contextlib.aclosing(reply):
            async for chunk in reply:
                if streams:
                    await self.write(encoder.feed(chunk))
                else:
                    events += chunk
        ending = encoder.finish() if streams else encoder.whole(events)
        if items := encoder.items_to_store():
            self.stop_keeping_alive()  # The ending is numbered, so nothing may now come before it.
            await store(items)
        if isinstance(ending, bytes):
            await self.write(ending)
        else:
            self.respond_with(ending)

    def respond_with(self, value: Json) -> None:
        headers = self.response.headers.copy()
        headers.popall("Content-Type", None)
        self.respond(json_response(value, headers=headers))

    def respond(self, response: web.Response) -> None:
        response.headers.update(self._note_headers())
        self._answer_whole(response)

    async def fail(self, error: ApiError) -> None:
        # Codex compacts its conversation on this event, and never on an HTTP status.
        wants_an_event = self._dialect is RESPONSES and error.code == CONTEXT_OVERFLOW
        if not (self.is_open or (self._is_a_stream and wants_an_event)):
            self._answer_whole(error_response(self.request, error))
        elif self._is_a_stream:
            encode = self._encoder.fail if self._encoder else self._dialect.stream_error
            with contextlib.suppress(ClientGoneError):
                await self.write_filler(encode(error))
        else:
            self._abort()  # Half a body would otherwise look whole.

    async def open(self) -> None:
        self.has_replied |= not self._is_a_stream or self.response.status != 200
        await self.write_filler(b"")

    async def write(self, data: bytes) -> None:
        if not data:
            return
        if not self.has_replied:
            self.has_replied, self.record.first_byte = True, time.monotonic() - self.record.began
            data = self._late_notes() + data
        await self.write_filler(data)

    async def write_filler(self, data: bytes) -> None:
        """Writes bytes that are not the model's, and which any reply could follow."""
        try:
            async with self._writing:
                if _may_wait(self.request, data):
                    self._watch_for_a_stall()
                try:
                    if not self.is_open:
                        await self._send_headers()
                    await self.response.write(data)
                finally:
                    if self._next_check:
                        self._next_check.cancel()
        except ConnectionError as error:
            self._abort()
            raise ClientGoneError from error
        self._last_write = time.monotonic()
        self.record.sent(data)

    def stop_keeping_alive(self) -> None:
        if self._keeping_alive:
            self._keeping_alive.cancel()

    def _become_a_stream(self, content_type: str) -> None:
        self._is_a_stream = True
        if not self.is_open:
            self.response.headers.update({"Content-Type": content_type, **UNBUFFERED})

    def _answer_whole(self, response: web.Response) -> None:
        self.response, self._is_a_stream = response, False
        self.record.reply_headers = response.headers
        self.record.sent(response.body if isinstance(response.body, bytes) else b"")

    async def _send_headers(self) -> None:
        self.is_open = True
        self.response.headers.update(self._note_headers())
        await self.response.prepare(self.request)
        self.record.reply_headers = self.response.headers

    def _note_headers(self) -> dict[str, str]:
        # A pin, a selector or the default can lead to another model than the one that was named.
        notes = self.record.notes | {"model": [self.record.model] if self.record.model else []}
        # The names of dropped fields come from the client, so they are escaped.
        return {
            f"X-Llama-Launcher-{name.title()}": ", ".join(
                quote(item, safe="[]=", errors="replace") for item in items
            )[:_LONGEST_HEADER]
            for name, items in notes.items()
            if items
        }

    def _late_notes(self) -> bytes:
        """Returns as comments the notes that missed the headers, which a long wait sent early."""
        takes_comments = self._is_a_stream and self._dialect.keep_alive.startswith(b":")
        if not (self.is_open and takes_comments):
            return b""
        sent = self.response.headers
        late = (it for it in self._note_headers().items() if sent.get(it[0]) != it[1])
        return "".join(f": {name}: {value}\n\n" for name, value in late).encode()

    async def _keep_alive(self) -> None:
        """Opens the stream within `keepAliveAfter`, and from then on never leaves it silent."""
        after = self._settings.keep_alive_after
        interval = min(after, KEEP_ALIVE_INTERVAL)
        with contextlib.suppress(ClientGoneError):
            while True:
                left = self._last_write + (interval if self.is_open else after) - time.monotonic()
                if left > 0 or not self._is_a_stream:
                    await asyncio.sleep(min(left, interval) if left > 0 else interval)
                else:
                    ping = self._encoder.keep_alive() if self._encoder else self._dialect.keep_alive
                    await self.write_filler(ping)

    def _watch_for_a_stall(self, backlog: object = None, checks_left: int = _CHECKS) -> None:
        """Judges by the backlog, as a client may read megabytes before one write can end."""

        def check() -> None:
            if (now := _backlog(self.request)) != backlog:
                self._watch_for_a_stall(now)
            elif checks_left > 1:
                self._watch_for_a_stall(now, checks_left - 1)
            else:
                self._abort()

        pause = self._settings.client_timeout / _CHECKS
        self._next_check = asyncio.get_running_loop().call_later(pause, check)

    def _abort(self) -> None:
        if self.request.transport:
            self.request.transport.abort()


def _may_wait(request: web.Request, data: bytes) -> bool:
    """Most writes are one token for a client that has read all the others, and need no timer."""
    transport = request.transport
    return not transport or transport.get_write_buffer_size() + len(data) > _FITS_AN_EMPTY_BUFFER


def _backlog(request: web.Request) -> tuple[int, bytes]:
    """Returns what the client has yet to take, from our buffer and from the kernel's."""
    transport, in_kernel = request.transport, b""
    if transport is None:
        return 0, in_kernel
    if connection := transport.get_extra_info("socket"):
        with contextlib.suppress(OSError, ValueError):  # Only Linux tells, and only while open.
            in_kernel = fcntl.ioctl(connection.fileno(), termios.TIOCOUTQ, bytes(4))
    return transport.get_write_buffer_size(), in_kernel
