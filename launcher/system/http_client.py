"""Sends requests to servers through aiohttp, and keeps count of each server's traffic."""

import contextlib
import ipaddress
import time
import urllib.request
from collections.abc import AsyncIterator, Mapping
from types import SimpleNamespace
from typing import Any

import aiohttp
from yarl import URL

KEEP_ALIVE = 1.0  # An idle connection holds one of llama-server's few threads.
_STALE_WITHIN = 0.25  # A close that crosses our request on the wire shows within these seconds.
_PING = b":\r\n"  # An SSE ping is made of these bytes alone.


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        """Skips a kept connection on which a server has sent more, as that is nobody's reply."""
        while True:
            connection = await super().connect(*arguments, **options)
            protocol = connection.protocol
            if not (protocol and protocol.is_connected() and protocol.should_close):
                return connection
            connection.close()


def new_session(keep_alive: bool = True) -> aiohttp.ClientSession:
    """Makes a session that adds nothing to a request, and changes nothing in a reply."""

    async def note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
        if context.trace_request_ctx is not None:
            context.trace_request_ctx["is_reused"] = True

    trace = aiohttp.TraceConfig()
    trace.on_connection_reuseconn.append(note_reuse)
    reuse: dict[str, Any] = (
        {"keepalive_timeout": KEEP_ALIVE} if keep_alive else {"force_close": True}
    )
    return aiohttp.ClientSession(
        connector=_Connector(limit=0, **reuse),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
        max_field_size=64 << 10,
        trace_configs=[trace],
    )


def key_headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}", "x-api-key": key}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: URL) -> str | None:
    """Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY. As in Go, loopback is never proxied."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_loopback(url.host or "") or urllib.request.proxy_bypass(url.authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class ServerClient:
    """Talks to one server. The counts let the hang detector tell a slow server from a dead one."""

    def __init__(self, session: aiohttp.ClientSession, base: URL, proxy: str | None = None) -> None:
        """The path of `base` prefixes every request."""
        self.session = session
        self.proxy = proxy
        self.sent = 0
        self.running = 0
        self.received = 0  # It grows whenever the server sends more than a ping.
        self._prefix = f"{base.origin()}{base.raw_path.rstrip('/')}"
        self._is_unread: dict[aiohttp.ClientResponse, bool] = {}

    @property
    def waits_for_a_client(self) -> bool:
        """Tells whether the server may be silent only because nobody is reading its reply."""
        return any(self._is_unread.values())

    def url(self, target: str) -> URL:
        return URL(self._prefix + target, encoded=True)

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, connect: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving the block early closes the connection, which is what ends a generation."""
        self.sent += 1
        self.running += 1
        try:
            async with await self._send(method, target, headers, body, connect) as response:
                self.received += 1
                self._is_unread[response] = True
                try:
                    yield response
                finally:
                    del self._is_unread[response]
        finally:
            self.running -= 1

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """Returns the next bytes of the body, or none at its end."""
        self._is_unread[response] = False
        try:
            data = await response.content.readany()
        except aiohttp.ClientError:
            # aiohttp reports a broken connection ahead of the bytes that came before the break.
            if not (data := response.content._read_nowait(-1)):
                raise
        self._is_unread[response] = True
        self.received += bool(data.lstrip(_PING))
        return data

    async def close(self) -> None:
        """Cuts the replies that are coming, and closes the session."""
        for response in self._is_unread:
            response.close()
        await self.session.close()

    async def _send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, connect: float
    ) -> aiohttp.ClientResponse:
        """Sends again if a kept connection was closed, which aiohttp does not do for a POST."""
        stale: aiohttp.ClientError = aiohttp.ServerDisconnectedError()
        has_retried = False
        while not self.session.closed:
            began, trace = time.monotonic(), {"is_reused": False}
            try:
                return await self.session.request(
                    method,
                    self.url(target),
                    headers=headers,
                    data=body or None,
                    allow_redirects=False,
                    proxy=self.proxy,
                    timeout=aiohttp.ClientTimeout(connect=connect or None),
                    trace_request_ctx=trace,
                )
            except aiohttp.ClientConnectionError as error:
                if has_retried and isinstance(error, aiohttp.ClientConnectorError):
                    break  # The server has died, and only the first failure says of what.
                if not trace["is_reused"] or time.monotonic() - began > _STALE_WITHIN:
                    raise
                stale, has_retried = error, True
        raise stale
