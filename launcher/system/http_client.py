"""Sends requests to servers through aiohttp, and keeps count of each server's traffic."""

import contextlib
import functools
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
_BAD_PROXY = URL("invalid:")  # This stands for a proxy whose URL cannot be parsed.


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        """Skips a kept connection on which a server has sent more, as that is nobody's reply."""
        while True:
            connection = await super().connect(*arguments, **options)
            protocol = connection.protocol
            if not (protocol and protocol.is_connected() and protocol.should_close):
                return connection
            connection.close()


async def _with_plain_errors(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Reports a proxy's failure as an OSError. aiohttp's own errors quote its URL and password."""
    if request.proxy == _BAD_PROXY:
        raise OSError(f"{request.url.scheme.upper()}_PROXY is not a valid URL")
    try:
        return await send(request)
    except (aiohttp.InvalidURL, UnicodeError):
        raise OSError("its URL or its proxy's cannot be used") from None
    except aiohttp.ClientResponseError as error:
        if error.request_info.method == "CONNECT":
            raise OSError(f"its proxy refused the connection (HTTP {error.status})") from None
        raise


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Replaces the errors after which aiohttp repeats a request, even on a fresh connection."""
    try:
        return await _with_plain_errors(request, send)
    except aiohttp.ClientConnectorError:
        raise
    except aiohttp.ClientOSError as error:
        raise aiohttp.ClientConnectionResetError(*error.args) from error
    except aiohttp.ServerDisconnectedError as error:
        raise aiohttp.ClientConnectionError(*error.args) from error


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
        middlewares=[_with_plain_errors],
    )


def key_headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}", "x-api-key": key}


@functools.lru_cache(maxsize=64)  # Each request asks about its Host.
def as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := as_address(host)) else host == "localhost"


def proxy_for(url: URL) -> URL | None:
    """Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY. As in Go, loopback is never proxied."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or is_loopback(url.host or "") or _is_in_no_proxy(url):
        return None
    try:
        parsed = URL(proxy if "://" in proxy else f"http://{proxy}")
        return parsed if parsed.host else _BAD_PROXY
    except ValueError:
        return _BAD_PROXY


def _is_in_no_proxy(url: URL) -> bool:
    """urllib matches only names, while Go also takes networks such as 192.168.0.0/16."""
    for entry in urllib.request.getproxies().get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host or "") in ipaddress.ip_network(entry.strip(), False):
                return True
    return bool(urllib.request.proxy_bypass(f"{url.host_subcomponent}:{url.port}"))


class ServerClient:
    """Talks to one server. The counts let the hang detector tell a slow server from a dead one."""

    def __init__(self, session: aiohttp.ClientSession, base: URL, proxy: URL | None = None) -> None:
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
            # Every public method reports a break ahead of the bytes that came before it.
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
        """Sends again only if a kept connection was closed just as it was used again."""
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
                    middlewares=[_only_once],
                )
            except aiohttp.ClientConnectionError as error:
                if has_retried and isinstance(error, aiohttp.ClientConnectorError):
                    break  # The server has died, and only the first failure says of what.
                if not trace["is_reused"] or time.monotonic() - began > _STALE_WITHIN:
                    raise
                stale, has_retried = error, True
        raise stale
