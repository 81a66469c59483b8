"""Builds the aiohttp application. Its middleware is stage 1 of every request."""

import asyncio
import contextlib
import logging
import socket
import time

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from launcher.activity.records import CLIENT_LEFT
from launcher.errors import ApiError, internal_error
from launcher.proxy import app_keys
from launcher.proxy.app_keys import MASK, SUPERVISOR
from launcher.proxy.responses import error_response, text_response
from launcher.runtime.runtime import Runtime
from launcher.server import access_log, bodies, browsers, cors, locality, routes, sign_ins
from launcher.server.app_keys import AUTHENTICATOR, RUNTIME
from launcher.server.auth import Authenticator
from launcher.server.bodies import BodyReader
from launcher.server.refusals import RefusalRecorder
from launcher.server.routes import Access

_FITS_ANY_SOCKET = 8192

log = logging.getLogger(__name__)


class Applications:
    """Makes the application for each listener. They all share one set of limits and stores."""

    def __init__(self, runtime: Runtime) -> None:
        self.bodies = BodyReader()
        self._runtime = runtime
        self._refusals = RefusalRecorder()
        self._authenticator = Authenticator()
        runtime.applied.subscribe(self._authenticator.check_again)

    def new(self, as_ollama: bool = False) -> web.Application:
        app, runtime, access = web.Application(), self._runtime, {}
        app[RUNTIME] = runtime
        app[AUTHENTICATOR] = self._authenticator
        app[SUPERVISOR] = runtime.supervisor
        app[MASK] = runtime.log.mask
        app[app_keys.NAMES] = runtime.names
        app[app_keys.PEERS] = runtime.peers
        app[app_keys.HISTORY] = runtime.history
        app[app_keys.IN_FLIGHT] = runtime.in_flight
        app[app_keys.STORES] = runtime.stores
        for spec in routes.table(as_ollama):
            for method in spec.methods:
                route = app.router.add_route(
                    method, spec.path, spec.handler, expect_handler=bodies.defer_continue
                )
                access[route] = spec.access
        app.middlewares.extend([_answer_errors, self._admission(access)])
        app.on_response_prepare.extend([cors.decorate, _drop_if_it_stops_reading])
        return app

    def _admission(self, access: dict[web.AbstractRoute, Access]) -> Middleware:
        @web.middleware
        async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
            if request.method == "OPTIONS":  # A browser sends no key with a preflight.
                return web.Response(status=204)
            needed = access.get(request.match_info.route)
            if needed is Access.OPEN:
                return await handler(request)
            catalog = request.app[SUPERVISOR].catalog
            with (
                self._refusals.recording(request),
                self._authenticator.admit(request, catalog) as caller,
            ):
                if needed is None:
                    return await handler(request)  # It raises a 404 or a 405.
                if needed in (Access.ADMIN, Access.OWNER):
                    caller.require_admin()
                if needed is Access.OWNER and not catalog.keyring.is_required:
                    await locality.require(request)
                async with self.bodies.read(request, catalog.settings.client_timeout):
                    with self._refusals.recording(request):  # The body is still there.
                        return await handler(request)

        return admit


@web.middleware
async def _answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    began = time.monotonic()
    try:
        response = await handler(request)
    except ApiError as error:
        offers_a_link = error.message.endswith(browsers.UNNAMED_PAGE)
        response = error_response(request, error.masked(request.app[MASK]), offers_a_link)
    except web.HTTPNotFound:
        response = text_response("404 page not found", 404)
    except web.HTTPMethodNotAllowed as error:
        response = text_response("Method Not Allowed", 405)
        response.headers["Allow"] = ", ".join(sorted(error.allowed_methods))
    except asyncio.CancelledError:
        access_log.add(request, CLIENT_LEFT, 0, time.monotonic() - began)
        raise
    except Exception as error:
        if request.writer.output_size:
            raise
        log.exception("%s %s went wrong", request.method, request.path)
        response = error_response(request, internal_error(error))
    if sign_ins.is_from_the_dashboard(request):  # A password box would cover its sign-in page.
        response.headers.popall("WWW-Authenticate", None)
    if not request.content.is_eof():  # The rest of its body may or may not come.
        response.force_close()
    return response


async def _drop_if_it_stops_reading(request: web.Request, response: web.StreamResponse) -> None:
    """Once a reply has been handed to the kernel, only the kernel can tell that nobody reads it."""
    connection, option = request.get_extra_info("socket"), getattr(socket, "TCP_USER_TIMEOUT", None)
    is_large = response.content_length is None or response.content_length > _FITS_ANY_SOCKET
    if connection and option and is_large:
        milliseconds = int(request.app[SUPERVISOR].catalog.settings.client_timeout * 1000)
        with contextlib.suppress(OSError):  # A Unix socket has no such option.
            connection.setsockopt(socket.IPPROTO_TCP, option, min(milliseconds, 2**31 - 1))
