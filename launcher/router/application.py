"""What wraps every route: CORS, the key check, the body, error replies and the access log."""

import asyncio
import contextlib
import logging
import socket
import time

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.typedefs import Handler

from launcher.activity.records import CLIENT_LEFT
from launcher.errors import ApiError, our_fault
from launcher.router import access_log, cors, intake, routes
from launcher.router.parts import Parts
from launcher.router.responses import error_response, text_response
from launcher.router.routes import Access

_CHANGES_SOMETHING = ("/unload", "/props", "/v1/audio/voices", "/sdapi/v1/loras")  # so no HEAD
_FITS_ANY_SOCKET = 8192
log = logging.getLogger(__name__)


def new_runner(parts: Parts, as_ollama: bool) -> web.AppRunner:
    async def prepare(request: web.Request, response: web.StreamResponse) -> None:
        cors.decorate(request, response, parts.catalog)
        if response.content_length is None or response.content_length > _FITS_ANY_SOCKET:
            _drop_if_it_stops_reading(request, parts.settings.client_timeout)

    class AccessLog(AbstractAccessLogger):
        def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
            access_log.add(parts.journal, request, response.status, response.body_length, time)

    app = web.Application()
    app.on_response_prepare.append(prepare)
    methods: dict[str, dict[str, routes.Route]] = {}
    for route in routes.table(as_ollama):
        methods.setdefault(route.path, {})[route.method] = route
        if route.method == "GET" and route.path not in _CHANGES_SOMETHING:
            methods[route.path]["HEAD"] = route
    methods["/{rest:(?s:.*)}"] = {}
    for path, by_method in methods.items():
        handler = _guarded(parts, by_method)
        app.router.add_route("*", path, handler, expect_handler=intake.defer_continue)
    log.addFilter(access_log.is_our_fault)
    return web.AppRunner(
        app,
        handler_cancellation=True,  # so that a client which leaves ends its generation
        auto_decompress=False,
        keepalive_timeout=parts.settings.client_timeout,  # also for a head that never ends
        logger=log,
        access_log=access_log.log,
        access_log_class=AccessLog,
        shutdown_timeout=1,
    )


def _guarded(parts: Parts, by_method: dict[str, routes.Route]) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        if request.method == "OPTIONS":  # a browser sends no key with it
            return web.Response(status=204)
        route, began = by_method.get(request.method) or by_method.get("*"), time.monotonic()
        try:
            if route and route.access is Access.OPEN:
                response = await route.handler(parts, request)
            else:
                with parts.callers.admit(request, parts.catalog) as caller:
                    if route and route.access is Access.ADMIN:
                        caller.require_admin()
                    if route and request.body_exists:
                        await parts.intake.read(request, parts.settings.client_timeout)
                    response = (
                        await route.handler(parts, request) if route else _no_route(by_method)
                    )
        except ApiError as error:
            response = error_response(request, error.masked(parts.journal.mask))
        except asyncio.CancelledError:
            access_log.add(parts.journal, request, CLIENT_LEFT, 0, time.monotonic() - began)
            raise
        except Exception as error:
            if request.writer.output_size:
                raise
            log.exception("%s %s went wrong", request.method, request.path)
            response = error_response(request, our_fault(error))
        finally:
            parts.intake.release(request)
        if not request.content.is_eof():  # the rest of its body may or may not come
            response.force_close()
        return response

    return handle


def _no_route(by_method: dict[str, routes.Route]) -> web.Response:
    if not by_method:
        return text_response("404 page not found", 404)
    response = text_response("Method Not Allowed", 405)
    response.headers["Allow"] = ", ".join(by_method)
    return response


def _drop_if_it_stops_reading(request: web.Request, seconds: float) -> None:
    """Only the kernel can tell once a reply has been handed to it. Linux has an option for that."""
    connection, option = request.get_extra_info("socket"), getattr(socket, "TCP_USER_TIMEOUT", None)
    if connection and option:
        with contextlib.suppress(OSError):  # a Unix socket
            connection.setsockopt(socket.IPPROTO_TCP, option, min(int(seconds * 1000), 2**31 - 1))
