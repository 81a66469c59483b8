"""The two kinds of server that a request is sent to: what each is told, and how each fails."""

import contextlib
import errno
import secrets
from dataclasses import dataclass

from aiohttp import web
from multidict import CIMultiDict

from launcher.activity.records import Record
from launcher.chat.types import Json
from launcher.config.schema import ServerConfig
from launcher.errors import ApiError, StoppedError, bad_gateway
from launcher.proxy.app_keys import CALLER
from launcher.proxy.headers import CONVERSATION_ID, Forwarder
from launcher.routing.targets import Remote
from launcher.supervisor.admission import Job
from launcher.supervisor.launch import Launch
from launcher.supervisor.warmup import LlamaServer
from launcher.system.http_client import ServerClient, key_headers

_NOT_FOR_PEERS = ("Host", "Referer", CONVERSATION_ID)  # A page's address may hold a key.
_VIA = f"1.1 llama-launcher-{secrets.token_hex(8)}"


class UndeliveredError(ApiError):
    """The server died before it read the request, which may therefore be sent again."""


@dataclass(frozen=True)
class LocalServer:
    launch: Launch
    config: ServerConfig

    @property
    def name(self) -> str:
        return self.launch.entry.id

    @property
    def llama(self) -> LlamaServer | None:
        return self.launch.llama

    @property
    def client(self) -> ServerClient:
        return self.launch.client

    def target(self, request: web.Request, path_and_query: str) -> str:
        return Forwarder(request, is_for_peer=False).target(path_and_query)

    def headers(self, request: web.Request) -> CIMultiDict[str]:
        headers, key = Forwarder(request, is_for_peer=False).headers(), self.launch.key
        if key and (request[CALLER].rights.keyring.is_required or not key.guards_the_model):
            headers.update(key_headers(key.secret))
        if self.llama:
            headers.popall(CONVERSATION_ID, None)
        return headers

    def answered(self) -> None:
        pass

    def abandon_request(self) -> None:
        self.launch.abandon_request()

    def admitted(self, job: Job, record: Record) -> contextlib.AbstractAsyncContextManager[Json]:
        admission = self.launch.admission
        return admission.admitted(job, record) if admission else contextlib.nullcontext({})

    def timed_out(self) -> ApiError:
        return ApiError(504, "gateway_timeout", f"{self.name} did not answer within its 'timeouts'")

    async def unreachable(self, error: OSError) -> ApiError:
        """Explains a refusal, or a reset, by which the kernel closes an unread connection."""
        launch = self.launch
        failure = await self.broken(f"cannot be reached ({error.strerror or error})")
        is_refused = error.errno == errno.ECONNREFUSED
        if is_refused and not launch.ending and launch.spec.must_listen:
            launch.fail("its server has stopped listening, though its command still runs")
        return UndeliveredError(502, failure.code, failure.message) if launch.crashed else failure

    async def broken(self, symptom: str) -> ApiError:
        # The wait also means that a client which retries at once finds the scheduler informed.
        ended = await self.launch.has_ended()
        kind = StoppedError if ended and not self.launch.crashed else ApiError
        return kind(502, "bad_gateway", f"{self.name} {self.launch.ending if ended else symptom}")


@dataclass(frozen=True)
class PeerServer:
    """A peer gets its own key, and nothing that could be the client's."""

    remote: Remote
    llama = None

    @property
    def name(self) -> str:
        return self.remote.id

    @property
    def config(self) -> ServerConfig:
        return self.remote.config

    @property
    def client(self) -> ServerClient:
        return self.remote.peer.client

    def target(self, request: web.Request, path_and_query: str) -> str:
        return Forwarder(request, is_for_peer=True).target(path_and_query)

    def headers(self, request: web.Request) -> CIMultiDict[str]:
        if any(_VIA in hops for hops in request.headers.getall("Via", ())):
            raise ApiError(508, "loop_detected", f"{self.name} leads back to this launcher")
        headers = Forwarder(request, is_for_peer=True).headers()
        for name in _NOT_FOR_PEERS:
            headers.popall(name, None)
        headers.add("Via", _VIA)
        headers.update(self.remote.peer.credentials)
        return headers

    def answered(self) -> None:
        self.remote.peer.answered()

    def abandon_request(self) -> None:
        pass

    def admitted(self, job: Job, record: Record) -> contextlib.AbstractAsyncContextManager[Json]:
        return contextlib.nullcontext({})

    def timed_out(self) -> ApiError:
        return self._down("it did not answer within its 'timeouts'")

    async def unreachable(self, error: OSError) -> ApiError:
        return self._down(str(error))

    async def broken(self, symptom: str) -> ApiError:
        return bad_gateway(f"peer proxy error: {self.name} {symptom}")

    def _down(self, cause: str) -> ApiError:
        self.remote.peer.failed(cause)
        return bad_gateway(f"peer proxy error: {self.name}: {cause}")


Server = LocalServer | PeerServer
