"""Lists every route, with its handler and the access that it needs."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from aiohttp.typedefs import Handler

from launcher.proxy import passthrough, pipeline
from launcher.proxy.endpoints import ENDPOINTS
from launcher.server.api import (
    activity,
    cache,
    connections,
    control,
    events,
    host,
    inspection,
    library,
    listing,
    logs,
    ollama,
    overview,
    pull,
    responses,
    service,
    session,
    status,
    timeline,
    ui,
)

# A GET of these paths loads or unloads a model, which a HEAD must not.
_WITHOUT_HEAD = ("/unload", "/props", "/v1/audio/voices", "/sdapi/v1/loras")


class Access(Enum):
    OPEN = auto()  # It needs no key.
    KEY = auto()
    ADMIN = auto()
    OWNER = auto()  # It needs an admin's key, or with no keys a caller on this machine itself.


class RouteSpec(NamedTuple):
    method: str
    path: str
    handler: Handler
    access: Access

    @property
    def methods(self) -> list[str]:
        has_head = self.method == "GET" and self.path not in _WITHOUT_HEAD
        return [self.method, "HEAD"] if has_head else [self.method]


def table(as_ollama: bool) -> Iterator[RouteSpec]:
    """`as_ollama` decides the routes that both Ollama and llama-swap have."""
    open_to_all: list[tuple[str, str, Handler]] = [
        ("GET", "/", ollama.greeting if as_ollama else service.home),
        ("GET", "/upstream", service.models_page),
        ("GET", "/favicon.ico", ui.file),
        ("GET", "/ui", ui.without_slash),
        ("GET", "/ui/{name:.*}", ui.file),
        ("GET", "/api/session", session.describe),
        ("DELETE", "/api/session", session.sign_out),
        ("GET", "/health", service.health),
        ("GET", "/wol-health", service.health),
    ]
    for_any_key: list[tuple[str, str, Handler]] = [
        *((verb, path, pipeline.handle) for path, it in ENDPOINTS.items() for verb in it.methods),
        *(("GET", path, responses.retrieve) for path in responses.PATHS),
        *(("DELETE", path, responses.delete) for path in responses.PATHS),
        *(("GET", f"{path}/input_items", responses.list_input) for path in responses.PATHS),
        ("*", "/upstream/{rest:(?s:.+)}", passthrough.to_model),
        ("*", "/comfyui", passthrough.to_comfyui),
        ("*", "/comfyui/{rest:(?s:.*)}", passthrough.to_comfyui),
        ("GET", "/api/version", ollama.version if as_ollama else service.version),
        ("GET", "/v1/models", listing.models),
        ("GET", "/v1/models/{name:.+}", listing.one_model),
        ("GET", "/models", listing.models),
        ("GET", "/running", listing.running),
        ("GET", "/api/status", status.status),
        ("POST", "/api/session", session.sign_in),
        ("GET", "/api/overview", overview.overview),
        ("GET", "/api/clients", connections.settings),
        ("GET", "/api/library", library.listing),
        ("GET", "/api/library/{name:.+}", library.one_model),
        ("GET", "/api/tags", ollama.tags),
        ("GET", "/api/ps", ollama.ps),
        ("POST", "/api/show", ollama.show),
        ("GET", "/api/probe/{name:.+}", inspection.probe),
        ("POST", "/api/explain/{name:.+}", inspection.explain),
        ("POST", "/models/load", control.load),
        ("GET", "/api/performance", host.performance),
        ("GET", "/api/hardware", host.hardware),
        ("GET", "/metrics", host.metrics),
    ]
    for_admins: list[tuple[str, str, Handler]] = [
        ("POST", "/models/unload", control.unload_named_in_body),
        ("GET", "/unload", control.unload_all),
        ("POST", "/api/models/unload", control.unload_all),
        ("POST", "/api/models/unload/{name:.+}", control.unload),
        ("POST", "/api/reload", control.reload),
        ("POST", "/api/peers/{name:.+}/check", control.check_peer),
        ("GET", "/api/pulls", pull.list_jobs),
        ("GET", "/api/cache", cache.listing),
        ("DELETE", "/api/cache", cache.clear),
        ("GET", "/api/profiles", control.profiles),
        ("PUT", "/api/profiles/active", control.activate_profile),
        ("POST", "/api/inflight/{id}/cancel", control.cancel),
        ("GET", "/logs", logs.history),
        ("GET", "/logs/history/{name:.+}", logs.history),
        ("GET", "/logs/stream", logs.stream),
        ("GET", "/logs/stream/{name:.*}", logs.stream),
        ("GET", "/api/events", events.stream),
        ("GET", "/api/metrics/activity", activity.rows),
        ("GET", "/api/metrics/stats", activity.stats),
        ("GET", "/api/captures/{id}", activity.capture),
        ("GET", "/api/captures/{id}/changes", inspection.changes),
        ("GET", "/api/metrics/timeline", timeline.changes),
        ("GET", "/api/metrics/sessions", activity.sessions),
    ]
    for_the_owner: list[tuple[str, str, Handler]] = [
        ("POST", "/api/library", pull.pull),
        ("PATCH", "/api/library/{name:.+}", library.edit),
        ("DELETE", "/api/library/{name:.+}", library.remove),
        ("POST", "/api/pulls", pull.begin_job),
        ("DELETE", "/api/pulls/{id}", pull.drop_job),
        ("POST", "/api/pull", pull.pull_as_ollama),
        ("POST", "/api/copy", library.copy_as_ollama),
        ("DELETE", "/api/delete", library.delete_as_ollama),
    ]
    tables = open_to_all, for_any_key, for_admins, for_the_owner
    for access, routes in zip(Access, tables, strict=True):
        yield from (RouteSpec(*route, access) for route in routes)
