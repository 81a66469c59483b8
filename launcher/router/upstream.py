"""Sends a request to a server, and turns every way that can fail into an ApiError."""

import asyncio
from collections.abc import Mapping

import aiohttp
from multidict import CIMultiDict

from launcher.chat import codec
from launcher.errors import ApiError, bad_gateway
from launcher.links import BrokenError, Link
from launcher.router.headers import end_to_end
from launcher.router.servers import Server

LARGEST_READ_WHOLE = 256 << 20


def new_session() -> aiohttp.ClientSession:
    """For all but relayed requests: checks, probes, slots and websockets."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "User-Agent", "Content-Type"),
    )


class Reply:
    """Leaving its `with` block early cancels the generation."""

    def __init__(self, link: Link, server: Server) -> None:
        self._link = link
        self._server = server
        self.status = link.status
        self.received_headers = link.headers
        is_plain = link.headers.get("Content-Encoding", "identity") == "identity"
        kind = link.headers.get("Content-Type", "").lower()
        # Some servers settle on that type before they find out that they must refuse.
        self.is_event_stream = (
            is_plain and kind.startswith("text/event-stream") and link.status < 400
        )

    def __enter__(self) -> "Reply":
        return self

    def __exit__(self, *_: object) -> None:
        self._link.release()

    @property
    def size(self) -> int | None:
        length = self.received_headers.get("Content-Length")
        return None if length is None else int(length)

    def headers(self) -> CIMultiDict[str]:
        return end_to_end(self.received_headers)

    async def next_bytes(self) -> bytes:
        """Empty at the end."""
        try:
            return await self._link.next_bytes()
        except (BrokenError, OSError) as error:
            raise await self.cut_short() from error

    async def read(self) -> bytes:
        pieces, size = [], 0
        while piece := await self.next_bytes():
            pieces.append(piece)
            if (size := size + len(piece)) > LARGEST_READ_WHOLE:
                limit = f"{LARGEST_READ_WHOLE >> 20} MiB"
                raise bad_gateway(f"{self._server.name} sent a reply of over {limit}")
        return b"".join(pieces)

    async def cut_short(self) -> ApiError:
        return await self._server.broken("broke off its reply")


async def send(
    server: Server, method: str, target: str, headers: Mapping[str, str], body: bytes
) -> Reply:
    """`target` is an escaped path and query."""
    limits = server.config.timeouts
    asking = server.links.request(method, target, headers, body, limits.connect)
    try:
        link = await (
            asyncio.wait_for(asking, limits.response_header) if limits.response_header else asking
        )
    except (OSError, BrokenError) as error:
        raise await failure(server, error) from error
    if link.status < 500:
        server.answered()
    return Reply(link, server)


async def failure(server: Server, error: Exception) -> Exception:
    """For an error that came before the server's headers."""
    if isinstance(error, TimeoutError):
        return server.timed_out()
    if isinstance(error, OSError):
        return await server.unreachable(error)
    return await server.broken("closed the connection without an answer")


def reported_error(status: int, body: bytes) -> ApiError:
    """An error that the server itself worded, in a body or in a stream's event."""
    reply = codec.loads_object(body) or {}
    detail = reply.get("error", reply)
    if not isinstance(detail, dict):
        detail = {"message": detail}
    message = detail.get("message") or body[:2000].decode(errors="replace") or f"HTTP {status}"
    if status < 400:
        status = detail["code"] if detail.get("code") in range(400, 600) else 500
    extras = {k: v for k, v in detail.items() if k not in ("message", "code", "type", "param")}
    return ApiError(status, str(detail.get("type", "upstream_error")), str(message), details=extras)
