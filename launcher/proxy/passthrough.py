"""Sends any request under `/upstream/MODEL/` or `/comfyui/` to a model's server, untouched."""

import contextlib
import re
from urllib.parse import unquote

from aiohttp import web

from launcher.config.schema import COMFYUI
from launcher.errors import ApiError
from launcher.proxy import leases, payloads, relay, tracking, upstream, websockets
from launcher.proxy.app_keys import BODY, CALLER, NAMES, SUPERVISOR
from launcher.proxy.endpoints import served_at
from launcher.proxy.failover import Failover
from launcher.proxy.responses import redirect, sub_path
from launcher.proxy.servers import LocalServer, PeerServer, Server, UndeliveredError
from launcher.routing.names import Route
from launcher.routing.targets import Local, Remote, Target
from launcher.scheduler.states import State
from launcher.supervisor.admission import Job

_LEAVES_SLOTS_ALONE = re.compile(
    r"/(input_tokens|control|tools|cors-proxy|props)(\?|$)|^/v1/streams?/|[?&]action=save(&|$)"
)
# A forgotten browser tab asks for these, and must not swap a model in.
_ASSETS = [r"\.(js|json|css|png|gif|jpg|jpeg|ico|txt)$"]
_SHARED_STATE = re.compile(r"/(slots|lora-adapters)\b")
_MOST_SLASHES_IN_A_NAME = 16


async def to_model(request: web.Request) -> web.StreamResponse:
    target, path = _split(request)
    patterns = request.app[SUPERVISOR].catalog.settings.upstream.ignore_paths or _ASSETS
    is_ignored = any(re.search(pattern, unquote(path)) for pattern in patterns)
    return await _pass_on(request, target, path, may_load=not is_ignored)


async def to_comfyui(request: web.Request) -> web.StreamResponse:
    entry = request.app[SUPERVISOR].catalog.entries.get(COMFYUI)
    if entry is None:
        raise ApiError(404, "not_found", f"model not found; /comfyui needs one called {COMFYUI}")
    path = "".join(f"/{segment}" for segment in request.rel_url.raw_path.split("/")[2:])
    return await _pass_on(request, Local(entry, COMFYUI), path, may_load=path == "/")


async def _pass_on(
    request: web.Request, target: Target, path: str, may_load: bool
) -> web.StreamResponse:
    query = f"?{request.rel_url.raw_query_string}" if request.rel_url.raw_query_string else ""
    if not path:
        status = 301 if request.method in ("GET", "HEAD") else 308
        return redirect(f"{sub_path(request)}{request.rel_url.raw_path}/{query}", status)
    request[CALLER].require_target(target)
    # Slots hold other clients' prompts, and a peer would take any request as the launcher's own.
    sets_properties = request.method == "POST" and "/props" in unquote(path)
    if isinstance(target, Remote) or sets_properties or _SHARED_STATE.search(unquote(path)):
        request[CALLER].require_admin()
    is_socket = websockets.is_asked_for(request)
    if isinstance(target, Local):
        is_unseen = is_socket and target.entry.ignores_websockets
        if (is_unseen or not may_load) and not request.app[SUPERVISOR].is_ready(target.id):
            message = f"model {target.id} is not loaded; a request of this kind does not load it"
            raise ApiError(409, "conflict", message)
    if is_socket:
        return await _bridge(request, target, path + query)
    return await _relay(request, target, path, query)


async def _relay(request: web.Request, target: Target, path: str, query: str) -> web.StreamResponse:
    body, endpoint = request[BODY], served_at(path) if request.method == "POST" else None
    is_json = endpoint and body and (endpoint.translate or payloads.is_meant_as_json(request))
    # It is parsed first, since broken JSON must not evict a model.
    fields = payloads.json_object(body) if is_json else {}
    generates = endpoint is not None and endpoint.generates
    # The server has more routes that fill or change a slot than the launcher knows.
    is_unknown = request.method == "POST" and endpoint is None
    may_take_a_slot = generates or (is_unknown and not _LEAVES_SLOTS_ALONE.search(path + query))
    job = Job(path, fields, len(body)) if may_take_a_slot else None
    ending = endpoint.dialect if endpoint and endpoint.has_known_ending else None
    headers = {"Accept-Encoding": "identity"} if endpoint else {}  # Its usage can then be read.
    route = Route([target])

    async with tracking.recorded(request, route, fields, path, endpoint is not None) as client:
        if endpoint:
            tracking.check_limits(client)
        for _ in (failover := Failover(route, client)):
            with failover.attempt(target):
                async with (
                    leases.lease(target, client, generates) as server,
                    upstream.send(server, client, path + query, body, headers, job) as reply,
                ):
                    if request.method == "POST" and "/lora-adapters" in unquote(path):
                        _forget_prompts(server)
                    # A chunked stream shows by itself whether it was cut short.
                    await relay.copy(reply, client, None if reply.is_chunked else ending)
    return client.response


def _forget_prompts(server: Server) -> None:
    if isinstance(server, LocalServer) and server.launch.cache:
        server.launch.cache.adapters_changed()


async def _bridge(request: web.Request, target: Target, path: str) -> web.StreamResponse:
    if isinstance(target, Remote):
        return await websockets.bridge(PeerServer(target), request, path)
    supervisor = request.app[SUPERVISOR]

    def must_yield() -> bool:
        return supervisor.states().get(target.id) == State.DRAINING

    async def under_a_lease() -> web.StreamResponse:
        async with supervisor.lease(target.id, generates=False) as launch:
            server = LocalServer(launch, target.config)
            return await websockets.bridge(server, request, path, must_yield)

    if target.entry.ignores_websockets and (launch := supervisor.launch_of(target.id)):
        return await websockets.bridge(
            LocalServer(launch, target.config), request, path, must_yield
        )
    with contextlib.suppress(UndeliveredError):  # The restarted server gets the second try.
        return await under_a_lease()
    return await under_a_lease()


def _split(request: web.Request) -> tuple[Target, str]:
    """A name may hold slashes, so the longest one wins. The rest of the path keeps its escaping."""
    segments = request.rel_url.raw_path.split("/")[2:]
    for count in range(min(len(segments), _MOST_SLASHES_IN_A_NAME), 0, -1):
        if target := request.app[NAMES].exactly(unquote("/".join(segments[:count]))):
            return target, "".join(f"/{segment}" for segment in segments[count:])
    raise ApiError(404, "not_found", "model not found")
