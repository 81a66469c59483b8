"""The route table."""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from aiohttp import web

from launcher.router import passthrough, pipeline
from launcher.router.api import (
    activity,
    control,
    events,
    host,
    inspection,
    listing,
    logs,
    ollama,
    service,
)
from launcher.router.endpoints import ENDPOINTS
from launcher.router.parts import Parts

Handler = Callable[[Parts, web.Request], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    method: str
    path: str
    handler: Handler
    is_open: bool = False  # needs no key


def table(as_ollama: bool) -> Iterator[Route]:
    """`as_ollama` decides the routes that both Ollama and llama-swap have."""
    for path, endpoint in ENDPOINTS.items():
        yield from (Route(method, path, pipeline.handle) for method in endpoint.methods)
    yield from (
        Route("*", "/upstream/{rest:(?s:.+)}", passthrough.to_model),
        Route("*", "/comfyui", passthrough.to_comfyui),
        Route("*", "/comfyui/{rest:(?s:.*)}", passthrough.to_comfyui),
        Route("GET", "/", ollama.greeting if as_ollama else service.home, is_open=True),
        Route("GET", "/upstream", service.models_page, is_open=True),
        Route("GET", "/favicon.ico", service.icon, is_open=True),
        Route("GET", "/health", service.health, is_open=True),
        Route("GET", "/wol-health", service.health, is_open=True),
        Route("GET", "/api/version", ollama.version if as_ollama else service.version),
        Route("GET", "/v1/models", listing.models),
        Route("GET", "/models", listing.models),
        Route("GET", "/running", listing.running),
        Route("GET", "/api/tags", ollama.tags),
        Route("GET", "/api/ps", ollama.ps),
        Route("POST", "/api/show", ollama.show),
        Route("GET", "/api/probe/{name:.+}", inspection.probe),
        Route("POST", "/api/explain/{name:.+}", inspection.explain),
        Route("POST", "/models/load", control.load),
        Route("POST", "/models/unload", control.unload_named_in_body),
        Route("GET", "/unload", control.unload_all),
        Route("POST", "/api/models/unload", control.unload_all),
        Route("POST", "/api/models/unload/{name:.+}", control.unload),
        Route("GET", "/api/profiles", control.profiles),
        Route("PUT", "/api/profiles/active", control.activate_profile),
        Route("POST", "/api/inflight/{id}/cancel", control.cancel),
        Route("GET", "/logs", logs.history),
        Route("GET", "/logs/stream", logs.stream),
        Route("GET", "/logs/stream/{name:.*}", logs.stream),
        Route("GET", "/api/events", events.stream),
        Route("GET", "/api/metrics/activity", activity.rows),
        Route("GET", "/api/metrics/stats", activity.stats),
        Route("GET", "/api/captures/{id}", activity.capture),
        Route("GET", "/api/performance", host.performance),
        Route("GET", "/api/hardware", host.hardware),
        Route("GET", "/metrics", host.metrics),
    )
