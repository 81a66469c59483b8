"""Reads requests' bodies, within limits on their size, their pace and their sum."""

import asyncio
import io
import zlib

from aiohttp import web

from launcher.errors import ApiError

LARGEST_BODY = 128 << 20
MOST_HELD = 1 << 30  # by all the requests that are arriving, waiting or running
SLOWEST_PACE = 1 << 10  # bytes a second
_MOST_MEMBERS = 10_000  # of a gzip body, which may be several joined end to end
_PIECE = 64 << 10  # zlib copies whatever it was given beyond a member's end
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
        encoding = request.headers.get("Content-Encoding", "").lower()
        if encoding not in ("", "identity"):
            # Not on a thread, where many small bodies could each grow to the limit at once.
            self._hold(request, _inflated(body, encoding))
        if self._held > MOST_HELD:
            raise _too_much()

    def release(self, request: web.Request) -> None:
        # aiohttp keeps a connection's last request for as long as the connection is idle.
        self._let_go(len(request.pop(_BODY, b"")))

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
    if encoding in ("gzip", "x-gzip"):  # the gzip module would read some parts a byte at a time
        bits = 16 + zlib.MAX_WBITS
    elif encoding == "deflate":
        has_header = body[:1] and body[0] & 0xF == zlib.DEFLATED  # some clients leave it out
        bits = zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
    else:
        message = f"cannot read Content-Encoding {encoding[:40]!r}; use gzip, deflate or none"
        raise ApiError(415, "unsupported_media_type", message)
    inflated, place = io.BytesIO(), 0
    for _ in range(_MOST_MEMBERS):
        try:
            place = _inflate_member(body, place, bits, inflated)
        except (EOFError, zlib.error):
            raise ApiError(400, "bad_request", f"the body is not valid {encoding}") from None
        if place == len(body):
            return inflated.getvalue()
    raise ApiError(400, "bad_request", f"the body has over {_MOST_MEMBERS:,} {encoding} members")


def _inflate_member(body: bytes, place: int, bits: int, inflated: io.BytesIO) -> int:
    """Returns where it ends."""
    inflater = zlib.decompressobj(bits)
    while not inflater.eof:
        if not (piece := body[place : place + _PIECE]):
            raise EOFError
        inflated.write(inflater.decompress(piece, LARGEST_BODY + 1 - inflated.tell()))
        if inflated.tell() > LARGEST_BODY:
            raise _too_large()
        place += len(piece) - len(inflater.unused_data)
    return place


def _too_large() -> ApiError:
    return ApiError(413, "request_too_large", f"the body is over {LARGEST_BODY >> 20} MiB")


def _too_much() -> ApiError:
    return ApiError(503, "queue_full", f"the requests in hand already take {MOST_HELD >> 30} GiB")
