"""Checks one peer's health, and discovers its models."""

import asyncio
import logging
import time
from contextlib import AbstractAsyncContextManager

import aiohttp
from yarl import URL

from launcher.chat import codec
from launcher.config import schema
from launcher.system import http_client
from launcher.system.http_client import ServerClient

DOWN_FOR = 30  # A failed peer counts as down for this many seconds, unless it answers sooner.
MOST_DISCOVERED = 2000
_LONGEST_LIST = 16 << 20
_CHECK_TIMEOUT = aiohttp.ClientTimeout(total=5)
_LIST_TIMEOUT = aiohttp.ClientTimeout(total=20)
log = logging.getLogger(__name__)


class Peer:
    def __init__(
        self, peer_id: str, config: schema.PeerConfig, session: aiohttp.ClientSession
    ) -> None:
        url = URL(config.proxy)
        self.id = peer_id
        self.config = config
        # Each model has its kind, if the peer has said that.
        self.models: dict[str, str | None] = dict.fromkeys(config.models)
        self.client = ServerClient(session, url, http_client.proxy_for(url))
        self.credentials = _credentials(config.api_key, url)
        self.failure = ""  # This says why it is down, until it answers again.
        self.heard_at: float | None = None  # It last answered or failed at this time.
        self._down_until = 0.0

    @property
    def is_up(self) -> bool:
        """This decides only who is tried first. A peer that seems down is still tried."""
        return time.monotonic() >= self._down_until

    def answered(self) -> None:
        if self.failure:
            log.info("peer %s: is back", self.id)
        self.failure, self._down_until, self.heard_at = "", 0, time.monotonic()

    def failed(self, cause: str) -> None:
        if not self.failure:
            log.warning("peer %s: is down: %s", self.id, cause)
        self.failure, self.heard_at = cause or "it cannot be reached", time.monotonic()
        self._down_until = time.monotonic() + self.config.check_interval + DOWN_FOR

    async def check(self) -> None:
        """A 404 counts as up: many servers have no health route."""
        try:
            async with self._get(self.config.check_endpoint, _CHECK_TIMEOUT) as reply:
                if reply.status >= 500:
                    self.failed(f"its health check answers {reply.status}")
                else:
                    self.answered()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.failed(str(error) or "its health check timed out")

    async def knock(self) -> None:
        """Only opens a connection, since a request would have a wake-on-LAN proxy wake the peer."""
        url = URL(self.config.proxy)
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT.total):
                _, writer = await asyncio.open_connection(url.raw_host, url.port)
        except (OSError, UnicodeError) as error:
            self.failed(f"it takes no connection: {str(error) or 'timed out'}")
            return
        writer.close()
        if self.failure:  # An open port does not show that what went wrong is over.
            await self.check()
        else:
            self.answered()

    async def discover(self) -> None:
        """Updates the peer's models, or raises ValueError and keeps those that it had."""
        body = bytearray()
        try:
            async with self._get("/v1/models", _LIST_TIMEOUT) as reply:
                while len(body) < _LONGEST_LIST and (piece := await reply.content.readany()):
                    body += piece
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ValueError(str(error) or "it timed out") from None
        listed = (codec.loads_object(bytes(body)) or {}).get("data")
        if reply.status != 200 or not isinstance(listed, list):
            raise ValueError(f"/v1/models gave no list (HTTP {reply.status})")
        found = [it for it in listed if _is_its_own_model(it)][:MOST_DISCOVERED]
        self.models = dict.fromkeys(self.config.models) | {it["id"]: _kind_of(it) for it in found}

    def _get(
        self, path: str, timeout: aiohttp.ClientTimeout
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self.client.session.get(
            self.client.url(f"/{path.lstrip('/')}"),
            headers={"Accept-Encoding": "identity", **self.credentials},
            timeout=timeout,
            allow_redirects=False,
            proxy=self.client.proxy,
        )


def _credentials(api_key: str, url: URL) -> dict[str, str]:
    """If there is both a key and a `user:password@`, the key goes only as `x-api-key`."""
    headers = http_client.key_headers(api_key) if api_key else {}
    if url.user or url.password:
        headers["Authorization"] = aiohttp.encode_basic_auth(url.user or "", url.password or "")
    return headers


def _is_its_own_model(listed: object) -> bool:
    """Two launchers that discover each other would otherwise grow their lists without end."""
    match listed:
        case {"meta": {"llamaswap": {"type": "peer"}}}:
            return False
        case {"id": str(name)}:
            return 0 < len(name) <= 256 and name.isprintable()
    return False


def _kind_of(listed: object) -> str | None:
    match listed:
        case {"meta": {"kind": "chat" | "embedding" | "rerank" | "other" as kind}}:
            return str(kind)
        case {"capabilities": {"reranker": True}}:  # llama-swap says no more than this.
            return "rerank"
    return None
