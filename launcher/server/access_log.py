"""Writes the line that each request leaves in the log."""

import logging

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.http_exceptions import HttpProcessingError

from launcher.proxy.app_keys import CALLER

_POLLED = ("/health", "/wol-health", "/metrics", "/api/performance", "/api/status")
_READ_BY_THE_DASHBOARD = ("/ui/", "/api/", "/logs/", "/v1/models")

log = logging.getLogger(__name__)


class AccessLogger(AbstractAccessLogger):
    def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
        add(request, response.status, response.body_length, time)


def add(request: web.BaseRequest, status: int, size: int, seconds: float) -> None:
    if not _is_noise(request, status):
        # The query is left out, because some clients put their key there.
        line = f"{request.method} {request.path} HTTP/{request.version[0]}.{request.version[1]}"
        agent = request.headers.get("User-Agent", "")
        facts = request.remote, line, status, size, agent, seconds
        # A stranger must not be able to push the kept lines out.
        extra = {"is_worth_keeping": CALLER in request}
        log.info('Request %s "%s" %d %d "%s" %.3fs', *facts, extra=extra)


def is_our_fault(record: logging.LogRecord) -> bool:
    """Filters out aiohttp's tracebacks for malformed HTTP, which quote the headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_noise(request: web.BaseRequest, status: int) -> bool:
    """An open dashboard would fill the very log that it shows."""
    if request.method != "GET" or not request.path.startswith(_READ_BY_THE_DASHBOARD):
        return request.path in _POLLED
    is_the_dashboards = "/ui/" in request.headers.get("Referer", "")
    return request.path in _POLLED or (is_the_dashboards and status not in (401, 403))
