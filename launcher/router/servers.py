"""The two kinds of server that a request is sent to: what each is told, and how each fails."""

import contextlib
import errno
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from launcher.activity.records import Record
from launcher.activity.usage import Tally
from launcher.config.schema import Served
from launcher.errors import ApiError, StoppedError, bad_gateway
from launcher.links import Links
from launcher.prompts import conversations
from launcher.prompts.cache import LaunchCache
from launcher.router import auth, headers
from launcher.router.targets import Remote
from launcher.supervisor.launch import Launch
from launcher.supervisor.warmup import Llama

UNNOTED = contextlib.nullcontext()
_AFTER_SOME_WORK = (500, 502, 504)  # any other failure leaves its prompt in no slot
_NOT_FOR_PEERS = ("Host", "Referer", headers.CONVERSATION_ID)  # a page's address may hold a key
_VIA = f"1.1 llama-launcher-{secrets.token_hex(8)}"


class UndeliveredError(Exception):
    """The server died before it read the request."""

    def __init__(self, failure: ApiError) -> None:
        self.failure = failure


@dataclass
class LocalServer:
    launch: Launch
    config: Served

    @property
    def name(self) -> str:
        return self.launch.entry.id

    @property
    def llama(self) -> Llama | None:
        return self.launch.llama

    @property
    def links(self) -> Links:
        return self.launch.links

    def target(self, request: web.Request, asked: str) -> str:
        """The path and query to send."""
        return headers.Forwarder(request, is_for_peer=False).target(asked)

    def headers(self, request: web.Request) -> CIMultiDict[str]:
        forwarded, key = headers.Forwarder(request, is_for_peer=False).headers(), self.launch.key
        checks_keys = auth.caller(request).catalog.keyring.is_required
        if key and (checks_keys or not key.guards_the_model):
            forwarded.update(headers.key_headers(key.secret))
        if self.llama:
            forwarded.popall(headers.CONVERSATION_ID, None)
        return forwarded

    def answered(self) -> None:
        pass

    def generating(self, target: str, body: bytes, tally: Tally) -> AbstractContextManager[None]:
        """Goes around a request that fills a slot."""
        cache = self.launch.cache
        return _noted_in(cache, target, body, tally) if cache else UNNOTED

    def timed_out(self) -> ApiError:
        return ApiError(504, "gateway_timeout", f"{self.name} did not answer within its 'timeouts'")

    async def unreachable(self, error: OSError) -> Exception:
        """Refused, or reset, which is how the kernel closes a connection that nobody has read."""
        launch = self.launch
        failure = await self.broken(f"cannot be reached ({error.strerror or error})")
        is_refused = error.errno == errno.ECONNREFUSED or "Connection refused" in str(error)
        if is_refused and not launch.ending and launch.spec.must_listen:
            launch.fail("its server has stopped listening, though its command still runs")
        return UndeliveredError(failure) if launch.crashed else failure

    async def broken(self, symptom: str) -> ApiError:
        # The wait also means that a client which retries at once finds the scheduler informed.
        ended = await self.launch.has_ended()
        kind = StoppedError if ended and not self.launch.crashed else ApiError
        return kind(502, "bad_gateway", f"{self.name} {self.launch.ending if ended else symptom}")


@dataclass
class PeerServer:
    """It gets the peer's own key, and nothing that could be the client's."""

    remote: Remote
    llama = None

    @property
    def name(self) -> str:
        return self.remote.id

    @property
    def config(self) -> Served:
        return self.remote.config

    @property
    def links(self) -> Links:
        return self.remote.peer.links

    def target(self, request: web.Request, asked: str) -> str:
        return headers.Forwarder(request, is_for_peer=True).target(asked)

    def headers(self, request: web.Request) -> CIMultiDict[str]:
        if any(_VIA in hops for hops in request.headers.getall("Via", ())):
            raise ApiError(508, "loop_detected", f"{self.name} leads back to this launcher")
        kept = headers.Forwarder(request, is_for_peer=True).headers()
        for name in _NOT_FOR_PEERS:
            kept.popall(name, None)
        kept.add("Via", _VIA)
        kept.update(self.remote.peer.credentials())
        return kept

    def answered(self) -> None:
        self.remote.peer.answered()

    def generating(self, target: str, body: bytes, tally: Tally) -> AbstractContextManager[None]:
        return UNNOTED

    def timed_out(self) -> ApiError:
        return self._down("it did not answer within its 'timeouts'")

    async def unreachable(self, error: OSError) -> Exception:
        return self._down(str(error))

    async def broken(self, symptom: str) -> ApiError:
        return bad_gateway(f"peer proxy error: {self.name} {symptom}")

    def _down(self, trouble: str) -> ApiError:
        self.remote.peer.failed(trouble)
        return bad_gateway(f"peer proxy error: {self.name}: {trouble}")


Server = LocalServer | PeerServer


@contextlib.contextmanager
def _noted_in(cache: LaunchCache, target: str, body: bytes, tally: Tally) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        was_cut = not isinstance(error, ApiError) or error.status in _AFTER_SOME_WORK
        if was_cut:
            cache.note(conversations.Served(target, body, *tally.slot_use()))
        raise
    if counts := tally.slot_use():
        cache.note(conversations.Served(target, body, *counts))


async def with_lease(
    lease: Callable[[], contextlib.AbstractAsyncContextManager[Launch]],
    serve: Callable[[Launch], Awaitable[web.StreamResponse]],
    record: Record | None = None,
) -> web.StreamResponse:
    """A request that was handed a server which had just died gets the restarted one."""
    if record:
        record.is_waiting = True
    try:
        async with lease() as launch:
            if record:
                record.waited_for(launch.began, launch.ready_at)
            return await serve(launch)
    except UndeliveredError:
        pass
    try:
        async with lease() as launch:
            return await serve(launch)
    except UndeliveredError as undelivered:
        raise undelivered.failure from None
