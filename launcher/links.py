"""Connections to one server, for relaying requests to it. llhttp does the parsing.

aiohttp's own client costs more CPU than all the rest of a request. A relay needs none of its
cookies, redirects or decoding.
"""

import asyncio
import functools
import ssl
from collections.abc import Mapping
from typing import cast

import httptools
from multidict import CIMultiDict
from yarl import URL

IDLE_FOR = 1.0  # seconds; an idle connection holds one of llama-server's few threads
_STALE_WITHIN = 0.25  # a close that crosses our request on the wire shows by then
_LEFT_WAITING = 0.1  # a new connection with no answer by then may be waiting for a thread
_LONGEST_HEAD = 256 << 10
_MOST_BUFFERED = 256 << 10
_PING = b":\r\n"  # all that one is made of


class BrokenError(Exception):
    """The server closed the connection too soon, or did not speak HTTP."""


class Link(asyncio.Protocol):
    """One connection, and the reply that is coming over it."""

    def __init__(self, owner: "Links") -> None:
        self._owner = owner
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(  # as aiohttp is, with a response
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._waiter: asyncio.Future[None] | None = None
        self._failure: Exception | None = None
        self.is_paused = False  # until a slow client has taken what came
        self._begin(wants_body=True)

    def _begin(self, wants_body: bool) -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.received = 0  # bytes, until the head is whole
        self._pieces: list[bytes] = []
        self._buffered = 0
        self._wants_body = wants_body
        self._is_complete = self._is_reusable = False

    async def ask(self, head: bytes, body: bytes) -> None:
        """Returns once the reply's head has come. Raises OSError or BrokenError."""
        self._begin(wants_body=not head.startswith(b"HEAD "))
        try:
            if not self._failure:
                self._transport.writelines((head, body))
            while not self.status:
                await self._news()
        except BaseException:
            self.close()
            raise

    async def next_bytes(self) -> bytes:
        """Of the body; empty at its end. Raises OSError or BrokenError."""
        while not (self._pieces or self._is_complete):
            await self._news()
        data = b"".join(self._pieces)
        self._pieces.clear()
        self._buffered = 0
        if self.is_paused and not self._failure:
            self.is_paused = False
            self._transport.resume_reading()
        return data

    @property
    def is_open(self) -> bool:
        return self._failure is None

    @property
    def awaits_a_reply(self) -> bool:
        return not self._is_complete

    def release(self) -> None:
        """Closing in the middle of a reply is what ends a generation."""
        if self._is_reusable and not self._pieces:
            self._owner.take_back(self)
        else:
            self.close()

    def close(self) -> None:
        self._failure = self._failure or BrokenError()
        self._transport.abort()

    def _news(self) -> asyncio.Future[None]:
        if self._failure:
            raise self._failure
        self._waiter = self._owner.loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # From the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._owner.open.add(self)

    def data_received(self, data: bytes) -> None:
        if not self.status:
            self.received += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close()
        if not self.status and self.received > _LONGEST_HEAD:
            self.close()
        if self._buffered > _MOST_BUFFERED and not (self.is_paused or self._failure):
            self.is_paused = True
            self._transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.open.discard(self)
        del self._parser  # which refers back to this, and would leave both to the collector
        is_framed = "Content-Length" in self.headers or "Transfer-Encoding" in self.headers
        self._is_complete |= bool(self.status) and not (is_framed or exc or self._failure)
        self._failure = self._failure or (exc if isinstance(exc, OSError) else BrokenError())
        self._wake()

    # From the parser

    def on_message_begin(self) -> None:
        if self.status:  # a second reply to one request, which must reach no one
            raise BrokenError

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # or it is a trailer
            self.headers.add(name.decode("latin-1"), value.decode(errors="surrogateescape"))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
        else:
            self.status, self._is_complete = status, not self._wants_body
            self._owner.heard += 1

    def on_body(self, data: bytes) -> None:
        self._pieces.append(data)
        self._buffered += len(data)
        self._owner.heard += bool(data.lstrip(_PING))

    def on_message_complete(self) -> None:
        if self.status:
            self._is_complete = True
            # llama-server is known to close after a stream, whatever it has promised.
            is_sized = "Content-Length" in self.headers and self._wants_body
            has_read_ours = not self._transport.get_write_buffer_size()
            self._is_reusable = is_sized and has_read_ours and self._parser.should_keep_alive()


class Links:
    def __init__(self, base: str) -> None:
        """`base` is a URL, whose path prefixes every request."""
        self.loop = asyncio.get_running_loop()
        self.open: set[Link] = set()
        self.heard = 0  # grows whenever the server sends more than a ping
        self.asked = 0
        self._url = URL(base)
        self._prefix = self._url.raw_path.rstrip("/")
        self._idle: list[tuple[float, Link]] = []  # since when; the latest last
        self._unanswered: dict[Link, float] = {}  # new connections, since when; the oldest first
        self._sweep: asyncio.TimerHandle | None = None
        self._is_closed = False

    @property
    def awaits_a_reply(self) -> bool:
        return any(link.awaits_a_reply for link in self.open)

    @property
    def waits_for_a_client(self) -> bool:
        """If so, the server may be silent only because it is not being read."""
        return any(link.is_paused for link in self.open)

    async def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, connect: float
    ) -> Link:
        """`connect` is a time-out, or 0. Raises OSError, which TimeoutError is, or BrokenError."""
        head = self._head(method, target, headers, body)
        self.asked += 1
        while self._idle:
            _, link = self._idle.pop()
            if link.is_open:
                return await self._ask_on_used(link, head, body, connect)
        return await self._ask_on_new(head, body, connect)

    def url(self, target: str) -> URL:
        return URL(f"{self._url.origin()}{self._prefix}{target}", encoded=True)

    def take_back(self, link: Link) -> None:
        now = self.loop.time()
        keeps_one_waiting = next(iter(self._unanswered.values()), now) < now - _LEFT_WAITING
        if self._is_closed or keeps_one_waiting:
            link.close()
            return
        self._idle.append((now, link))
        self._sweep = self._sweep or self.loop.call_later(IDLE_FOR / 4, self._close_the_stale)

    def close(self) -> None:
        """Cuts the replies that are coming, and keeps no connection from now on."""
        self._is_closed = True
        self._idle.clear()
        for link in list(self.open):
            link.close()

    async def _ask_on_used(self, link: Link, head: bytes, body: bytes, connect: float) -> Link:
        sent = self.loop.time()
        try:
            await link.ask(head, body)
            return link
        except (OSError, BrokenError) as failure:
            if link.received or self._is_closed or self.loop.time() - sent > _STALE_WITHIN:
                raise
            try:
                return await self._ask_on_new(head, body, connect)
            except ConnectionError:  # it has died, and only the first failure tells of what
                raise failure from None

    async def _ask_on_new(self, head: bytes, body: bytes, connect: float) -> Link:
        url = self._url
        async with asyncio.timeout(connect or None):
            _, link = await self.loop.create_connection(
                lambda: Link(self),
                url.raw_host or "",
                url.port or 80,
                ssl=_tls() if url.scheme == "https" else None,
            )
        self._unanswered[link] = self.loop.time()
        try:
            await link.ask(head, body)
        finally:
            del self._unanswered[link]
        return link

    def _head(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> bytes:
        lines = [f"{method} {self._prefix}{target} HTTP/1.1", *map(": ".join, headers.items())]
        if "Host" not in headers:
            lines.append(f"Host: {self._url.host_port_subcomponent}")
        if body or method not in ("GET", "HEAD"):
            lines.append(f"Content-Length: {len(body)}")
        text = "\r\n".join(lines)
        if not text.count("\n") == text.count("\r") == len(lines) - 1:
            raise ValueError("a header holds a line break")
        return text.encode(errors="surrogateescape") + b"\r\n\r\n"

    def _close_the_stale(self) -> None:
        while self._idle and self._idle[0][0] <= self.loop.time() - IDLE_FOR:
            self._idle.pop(0)[1].close()
        self._sweep = (
            self.loop.call_later(IDLE_FOR / 4, self._close_the_stale) if self._idle else None
        )


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
