"""`/upstream/MODEL/PATH` and `/comfyui/PATH`: any request, sent to a model's server untouched."""

import re
from urllib.parse import unquote

from aiohttp import web

from launcher.config.schema import COMFYUI
from launcher.errors import ApiError
from launcher.router import auth, intake, payloads, relay, servers, tracking, upstream, websockets
from launcher.router.endpoints import Wanted, dialect_at, served_at
from launcher.router.naming import Names
from launcher.router.parts import Parts
from launcher.router.responses import redirect, sub_path
from launcher.router.servers import LocalServer, PeerServer, Server
from launcher.router.targets import Local, Remote, Target
from launcher.scheduler.states import State
from launcher.supervisor.launch import Launch

# A forgotten browser tab asks for these, and must not swap a model in.
_ASSETS = [r"\.(js|json|css|png|gif|jpg|jpeg|ico|txt)$"]
_OF_OTHER_CLIENTS = re.compile(r"/(slots|lora-adapters)\b")
_MOST_SLASHES_IN_A_NAME = 16


async def to_model(parts: Parts, request: web.Request) -> web.StreamResponse:
    target, path = _split(request.rel_url.raw_path, parts.names)
    patterns = parts.settings.upstream.ignore_paths or _ASSETS
    is_ignored = any(re.search(pattern, unquote(path)) for pattern in patterns)
    return await _pass_on(parts, request, target, path, may_load=not is_ignored)


async def to_comfyui(parts: Parts, request: web.Request) -> web.StreamResponse:
    entry = parts.catalog.entries.get(COMFYUI)
    if entry is None:
        raise ApiError(404, "not_found", f"model not found; /comfyui needs one called {COMFYUI}")
    path = "".join(f"/{segment}" for segment in request.rel_url.raw_path.split("/")[2:])
    return await _pass_on(parts, request, Local(entry, COMFYUI), path, may_load=path == "/")


async def _pass_on(
    parts: Parts, request: web.Request, target: Target, path: str, may_load: bool
) -> web.StreamResponse:
    query = f"?{request.rel_url.raw_query_string}" if request.rel_url.raw_query_string else ""
    if not path:
        status = 301 if request.method in ("GET", "HEAD") else 308
        return redirect(f"{sub_path(request)}{request.rel_url.raw_path}/{query}", status)
    auth.caller(request).require_target(target)
    # Slots hold other clients' prompts, and a peer would take any request as the launcher's own.
    sets_properties = request.method == "POST" and "/props" in unquote(path)
    if isinstance(target, Remote) or sets_properties or _OF_OTHER_CLIENTS.search(unquote(path)):
        auth.caller(request).require_admin()
    is_socket = websockets.is_asked_for(request)
    if isinstance(target, Local):
        is_unseen = is_socket and target.entry.ignores_websockets
        if (is_unseen or not may_load) and not parts.supervisor.is_ready(target.id):
            message = f"model {target.id} is not loaded; a request of this kind does not load it"
            raise ApiError(409, "conflict", message)
    if is_socket:
        return await _bridge(parts, request, target, path + query)
    return await _relay(parts, request, target, path, query)


async def _relay(
    parts: Parts, request: web.Request, target: Target, path: str, query: str
) -> web.StreamResponse:
    body, endpoint = intake.body_of(request), served_at(path) if request.method == "POST" else None
    if endpoint and body and (endpoint.translate or payloads.is_meant_as_json(request)):
        payloads.fields_of(request)  # broken JSON must not evict a model
    outlet = tracking.new_outlet(parts, request, target.id, path, body, endpoint is not None)
    outlet.record.dialect = endpoint.dialect.name if endpoint else ""
    generates = endpoint is not None and endpoint.wanted is Wanted.ANSWER
    ending = endpoint.dialect if endpoint and endpoint.has_known_ending else None

    async def serve(server: Server) -> web.StreamResponse:
        is_adapting = request.method == "POST" and "/lora-adapters" in unquote(path)
        if is_adapting and isinstance(server, LocalServer) and server.launch.cache:
            server.launch.cache.adapters_changed()
        headers, sent_to = server.headers(request), server.target(request, path + query)
        if endpoint:
            headers["Accept-Encoding"] = "identity"  # so that its usage can be read
        with (
            server.generating(path, body, outlet.record.tally) if generates else servers.UNNOTED,
            await upstream.send(server, request.method, sent_to, headers, body) as reply,
        ):
            # A chunked stream shows by itself whether it was cut, and here its words are its own.
            is_chunked = "Transfer-Encoding" in reply.received_headers
            return await relay.carry(reply, outlet, None if is_chunked else ending)

    async def reach() -> web.StreamResponse:
        if isinstance(target, Remote):
            return await serve(PeerServer(target))
        return await servers.with_lease(
            lambda: parts.supervisor.lease(target.id, generates),
            lambda launch: serve(LocalServer(launch, target.config)),
            outlet.record,
        )

    return await tracking.run(parts, outlet, reach, dialect_at(path).stream_error)


async def _bridge(
    parts: Parts, request: web.Request, target: Target, path: str
) -> web.StreamResponse:
    if isinstance(target, Remote):
        peer = PeerServer(target)
        return await websockets.bridge(parts.session, peer, request, path)
    supervisor = parts.supervisor

    def is_in_the_way() -> bool:
        return supervisor.states().get(target.id) == State.DRAINING

    async def serve(launch: Launch) -> web.StreamResponse:
        server = LocalServer(launch, target.config)
        return await websockets.bridge(parts.session, server, request, path, is_in_the_way)

    if target.entry.ignores_websockets and (launch := supervisor.launch_of(target.id)):
        try:
            return await serve(launch)
        except servers.UndeliveredError as undelivered:
            raise undelivered.failure from None
    return await servers.with_lease(lambda: supervisor.lease(target.id, generates=False), serve)


def _split(raw_path: str, names: Names) -> tuple[Target, str]:
    """A name may hold slashes, so the longest one wins. The rest keeps its escaping."""
    segments = raw_path.split("/")[2:]
    for count in range(min(len(segments), _MOST_SLASHES_IN_A_NAME), 0, -1):
        if target := names.exactly(unquote("/".join(segments[:count]))):
            return target, "".join(f"/{segment}" for segment in segments[count:])
    raise ApiError(404, "not_found", "model not found")
