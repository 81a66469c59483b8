"""The line that each request leaves in the log."""

import logging

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from launcher.logs import Journal

_POLLED = ("/health", "/wol-health", "/metrics", "/api/performance", "/api/status")
_READ_BY_THE_DASHBOARD = ("/ui/", "/api/", "/logs/", "/v1/models")
log = logging.getLogger(__name__)


def add(journal: Journal, request: web.BaseRequest, status: int, size: int, seconds: float) -> None:
    # No query string: some clients put their key there.
    if log.isEnabledFor(logging.INFO) and not _is_noise(request, status):
        line = f"{request.method} {request.path} HTTP/{request.version[0]}.{request.version[1]}"
        agent = request.headers.get("User-Agent", "")
        text = f'Request {request.remote} "{line}" {status} {size} "{agent}" {seconds:.3f}s'
        journal.add_routine(text)


def is_our_fault(record: logging.LogRecord) -> bool:
    """A filter. For malformed HTTP, aiohttp would log a traceback that quotes the headers."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_noise(request: web.BaseRequest, status: int) -> bool:
    """An open dashboard would fill the very log that it shows."""
    if request.method != "GET" or not request.path.startswith(_READ_BY_THE_DASHBOARD):
        return request.path in _POLLED
    is_the_dashboards = "/ui/" in request.headers.get("Referer", "")
    return request.path in _POLLED or (is_the_dashboards and status not in (401, 403))
