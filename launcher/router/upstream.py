"""Sends a request to a server, and turns every way that can fail into an ApiError."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
from multidict import CIMultiDict

from launcher.chat import codec
from launcher.errors import ApiError
from launcher.router.headers import end_to_end
from launcher.router.servers import Server


def new_session() -> aiohttp.ClientSession:
    # A connection for each request. An idle one would hold one of llama-server's few threads,
    # and could be closed just as it is reused.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "User-Agent", "Content-Type"),
    )


@dataclass(frozen=True)
class Reply:
    response: aiohttp.ClientResponse
    server: Server

    @property
    def is_event_stream(self) -> bool:
        plain = self.response.headers.get("Content-Encoding", "identity") == "identity"
        return plain and self.response.content_type == "text/event-stream"

    def headers(self) -> CIMultiDict[str]:
        return end_to_end(self.response.headers)

    async def next_bytes(self) -> bytes:
        """Empty at the end."""
        try:
            return await self.response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise await self.cut_short() from error

    async def read(self) -> bytes:
        pieces = []
        while piece := await self.next_bytes():
            pieces.append(piece)
        return b"".join(pieces)

    async def cut_short(self) -> ApiError:
        return await self.server.broken("broke off its reply")


@contextlib.asynccontextmanager
async def reaching(server: Server) -> AsyncIterator[None]:
    """Around all that happens until the server's headers have come."""
    try:
        async with asyncio.timeout(server.config.timeouts.response_header or None):
            yield
    except aiohttp.ClientOSError as error:
        raise await server.unreachable(error) from error
    except TimeoutError:
        raise server.timed_out() from None
    except (aiohttp.ClientError, OSError) as error:
        raise await server.broken("closed the connection without an answer") from error
    server.answered()


@contextlib.asynccontextmanager
async def send(
    session: aiohttp.ClientSession,
    server: Server,
    method: str,
    target: str,
    headers: Mapping[str, str],
    body: bytes,
) -> AsyncIterator[Reply]:
    """`target` is an escaped path and query. Leaving the block early cancels the generation."""
    async with reaching(server):
        response = await session.request(
            method,
            server.url(target),
            headers=headers,
            data=body or None,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(sock_connect=server.config.timeouts.connect or None),
        )
    try:
        yield Reply(response, server)
    finally:
        response.close()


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
