"""What wraps every route: CORS, the key check, error bodies and the access log."""

import asyncio
import logging
import time

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.typedefs import Handler

from launcher.activity.records import CLIENT_LEFT
from launcher.errors import ApiError
from launcher.router import auth, cors, routes
from launcher.router.parts import Parts
from launcher.router.responses import error_response, text_response
from launcher.router.routes import Access

MAX_BODY_MIB = 128
_POLLED = ("/health", "/wol-health", "/metrics", "/api/performance", "/api/status")
_READ_BY_THE_DASHBOARD = ("/ui/", "/api/", "/logs/", "/v1/models")
_CHANGES_SOMETHING = ("/unload", "/props", "/v1/audio/voices", "/sdapi/v1/loras")  # so no HEAD
log = logging.getLogger(__name__)


def new_runner(parts: Parts, as_ollama: bool) -> web.AppRunner:
    async def add_cors(request: web.Request, response: web.StreamResponse) -> None:
        cors.decorate(request, response, parts.settings.security.cors)

    class AccessLog(AbstractAccessLogger):
        def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
            _log_request(parts, request, response.status, response.body_length, time)

    app = web.Application(client_max_size=MAX_BODY_MIB << 20)
    app.on_response_prepare.append(add_cors)
    methods: dict[str, dict[str, routes.Route]] = {}
    for route in routes.table(as_ollama):
        methods.setdefault(route.path, {})[route.method] = route
        if route.method == "GET" and route.path not in _CHANGES_SOMETHING:
            methods[route.path]["HEAD"] = route
    methods["/{rest:(?s:.*)}"] = {}
    for path, by_method in methods.items():
        app.router.add_route("*", path, _guarded(parts, by_method))
    # Cancellation is how a client that leaves ends its generation and gives up its place.
    return web.AppRunner(
        app,
        handler_cancellation=True,
        access_log=log,
        access_log_class=AccessLog,
        shutdown_timeout=1,
    )


def _guarded(parts: Parts, by_method: dict[str, routes.Route]) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        if request.method == "OPTIONS":  # a browser sends no key with it
            return web.Response(status=204)
        route, began = by_method.get(request.method) or by_method.get("*"), time.monotonic()
        try:
            access = route.access if route else Access.KEY
            if access is not Access.OPEN:
                auth.admit(request, parts.catalog.keys)
            if access is Access.ADMIN:
                auth.require_admin(request, parts.settings.security)
            return await route.handler(parts, request) if route else _no_route(by_method)
        except ApiError as error:
            return error_response(request, error.masked(parts.journal.mask))
        except web.HTTPRequestEntityTooLarge:
            failure = ApiError(413, "request_too_large", f"the body is over {MAX_BODY_MIB} MiB")
            return error_response(request, failure)
        except web.RequestPayloadError:
            request.content.feed_eof()  # or aiohttp would try to read the rest, and log a traceback
            failure = ApiError(400, "bad_request", "the body does not match its encoding")
            response = error_response(request, failure)
            response.force_close()
            return response
        except asyncio.CancelledError:
            _log_request(parts, request, CLIENT_LEFT, 0, time.monotonic() - began)
            raise

    return handle


def _no_route(by_method: dict[str, routes.Route]) -> web.Response:
    if not by_method:
        return text_response("404 page not found", 404)
    response = text_response("Method Not Allowed", 405)
    response.headers["Allow"] = ", ".join(by_method)
    return response


def _log_request(
    parts: Parts, request: web.BaseRequest, status: int, size: int, seconds: float
) -> None:
    # No query string: some clients put their key there.
    if log.isEnabledFor(logging.INFO) and not _is_noise(request, status):
        line = f"{request.method} {request.path} HTTP/{request.version[0]}.{request.version[1]}"
        agent = request.headers.get("User-Agent", "")
        text = f'Request {request.remote} "{line}" {status} {size} "{agent}" {seconds:.3f}s'
        parts.journal.add_routine(text)


def _is_noise(request: web.BaseRequest, status: int) -> bool:
    """An open dashboard would fill the very log that it shows."""
    if request.method != "GET" or not request.path.startswith(_READ_BY_THE_DASHBOARD):
        return request.path in _POLLED
    is_the_dashboards = "/ui/" in request.headers.get("Referer", "")
    return request.path in _POLLED or (is_the_dashboards and status not in (401, 403))
