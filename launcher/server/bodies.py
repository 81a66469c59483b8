"""Reads requests' bodies, within limits on their size, their pace and their sum."""

import asyncio
import contextlib
import gzip
import io
import zlib
from collections.abc import AsyncIterator

from aiohttp import web

from launcher.errors import ApiError
from launcher.proxy.app_keys import BODY

LARGEST_BODY = 128 << 20
MOST_HELD = 1 << 30  # This is for all the requests that are arriving, waiting or running.
SLOWEST_PACE = 1 << 10  # This is in bytes a second.


async def defer_continue(request: web.Request) -> None:
    """Takes the place of aiohttp's answer to `Expect`, so that a refusal can come first."""


class BodyReader:
    def __init__(self) -> None:
        self.released = 0  # This counts the bytes that have been let go of since the start.
        self._held = 0
        self._inflating = asyncio.Lock()  # Many small bodies must not grow to the limit at once.

    @contextlib.asynccontextmanager
    async def read(self, request: web.Request, timeout: float) -> AsyncIterator[None]:
        """Holds the body under BODY for the block. The client may pause for `timeout` seconds."""
        request[BODY] = b""
        try:
            self._hold(request, await self._receive(request, timeout))
            encoding = request.headers.get("Content-Encoding", "").lower()
            if request[BODY] and encoding not in ("", "identity"):
                async with self._inflating:
                    self._hold(request, await asyncio.to_thread(_inflated, request[BODY], encoding))
            yield
        finally:
            # aiohttp keeps a connection's last request for as long as the connection is idle.
            self._let_go(len(request.pop(BODY)))

    def _let_go(self, size: int) -> None:
        self._held -= size
        self.released += size

    def _hold(self, request: web.Request, body: bytes) -> None:
        self._let_go(len(request[BODY]))
        self._held += len(body)
        request[BODY] = body
        self._check(len(body))

    def _check(self, size: int) -> None:
        if size > LARGEST_BODY:
            raise ApiError(413, "request_too_large", f"the body is over {LARGEST_BODY >> 20} MiB")
        if size and self._held > MOST_HELD:
            message = f"the requests in hand already take {MOST_HELD >> 30} GiB"
            raise ApiError(503, "queue_full", message)

    async def _receive(self, request: web.Request, timeout: float) -> bytes:
        self._check(request.content_length or 0)
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        clock, body = asyncio.get_running_loop().time, io.BytesIO()
        began = clock()
        try:
            async with asyncio.timeout(timeout) as deadline:
                while piece := await request.content.readany():
                    self._held += body.write(piece)
                    self._check(body.tell())
                    earned = began + body.tell() / SLOWEST_PACE
                    deadline.reschedule(min(clock(), earned) + timeout)
        except TimeoutError:
            raise ApiError(408, "request_timeout", "the body came too slowly") from None
        except web.RequestPayloadError:
            request.content.feed_eof()  # aiohttp would otherwise read on, and log a traceback.
            raise ApiError(400, "bad_request", "the body does not match its headers") from None
        finally:
            self._let_go(body.tell())
        return body.getvalue()


def _inflated(body: bytes, encoding: str) -> bytes:
    """Stops one byte past the limit."""
    with contextlib.suppress(EOFError, OSError, zlib.error):
        if encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(LARGEST_BODY + 1)
        if encoding != "deflate":
            message = f"cannot read Content-Encoding {encoding[:40]!r}; use gzip, deflate or none"
            raise ApiError(415, "unsupported_media_type", message)
        inflater = zlib.decompressobj()
        inflated = inflater.decompress(body, LARGEST_BODY + 1)
        if inflater.eof or len(inflated) > LARGEST_BODY:
            return inflated
    raise ApiError(400, "bad_request", f"the body is not valid {encoding}")
