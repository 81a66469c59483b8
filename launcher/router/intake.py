"""Reads requests' bodies, within limits on their size, their pace and their sum."""

import asyncio
import gzip
import io
import zlib

from aiohttp import web

from launcher.errors import ApiError

LARGEST_BODY = 128 << 20
MOST_HELD = 1 << 30  # by all the requests that are arriving, waiting or running
SLOWEST_PACE = 1 << 10  # bytes a second
_BODY = web.RequestKey("body", bytes)


def body_of(request: web.Request) -> bytes:
    """Inflated, if it came compressed."""
    body: bytes = request.get(_BODY, b"")
    return body


async def defer_continue(request: web.Request) -> None:
    """Takes the place of aiohttp's answer to `Expect`, so that a refusal can come first."""


class Intake:
    def __init__(self) -> None:
        self._held = 0
        self.released = 0  # bytes, since the start

    async def read(self, request: web.Request, patience: float) -> None:
        """Follow it with `release`. `patience` is how many seconds the client may pause for."""
        if (request.content_length or 0) > LARGEST_BODY:
            raise _too_large()
        try:
            stream = request.content
            body = stream.read_nowait() if stream.is_eof() else await self._await(request, patience)
        except web.RequestPayloadError:
            request.content.feed_eof()  # or aiohttp would try to read the rest, and log a traceback
            raise ApiError(400, "bad_request", "the body does not match its headers") from None
        self._hold(request, body)
        if (encoding := request.headers.get("Content-Encoding", "").lower()) not in (
            "",
            "identity",
        ):
            # Not on a thread, where many small bodies could each grow to the limit at once.
            self._hold(request, _inflated(body, encoding))
        if self._held > MOST_HELD:
            raise _too_much()

    def release(self, request: web.Request) -> None:
        self._let_go(len(body_of(request)))

    def _let_go(self, size: int) -> None:
        self._held -= size
        self.released += size

    def _hold(self, request: web.Request, body: bytes) -> None:
        self.release(request)
        self._held += len(body)
        request[_BODY] = body

    async def _await(self, request: web.Request, patience: float) -> bytes:
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        clock, body = asyncio.get_running_loop().time, io.BytesIO()
        began = clock()
        try:
            async with asyncio.timeout(patience) as deadline:
                while piece := await request.content.readany():
                    self._held += body.write(piece)
                    if body.tell() > LARGEST_BODY:
                        raise _too_large()
                    if self._held > MOST_HELD:
                        raise _too_much()
                    earned = began + body.tell() / SLOWEST_PACE
                    deadline.reschedule(min(clock(), earned) + patience)
        except TimeoutError:
            raise ApiError(408, "request_timeout", "the body came too slowly") from None
        finally:
            self._let_go(body.tell())
        return body.getvalue()


def _inflated(body: bytes, encoding: str) -> bytes:
    try:
        if encoding in ("gzip", "x-gzip"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(LARGEST_BODY + 1)
        elif encoding == "deflate":
            has_header = body[:1] and body[0] & 0xF == zlib.DEFLATED  # some clients leave it out
            inflater = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            body = inflater.decompress(body, LARGEST_BODY + 1)
            if not inflater.eof and len(body) <= LARGEST_BODY:
                raise EOFError
        else:
            message = f"cannot read Content-Encoding {encoding[:40]!r}; use gzip, deflate or none"
            raise ApiError(415, "unsupported_media_type", message)
    except (OSError, EOFError, zlib.error):
        raise ApiError(400, "bad_request", f"the body is not valid {encoding}") from None
    if len(body) > LARGEST_BODY:
        raise _too_large()
    return body


def _too_large() -> ApiError:
    return ApiError(413, "request_too_large", f"the body is over {LARGEST_BODY >> 20} MiB")


def _too_much() -> ApiError:
    return ApiError(503, "queue_full", f"the requests in hand already take {MOST_HELD >> 30} GiB")
