"""Gives an activity row to an inference request that is refused before it has a model."""

import contextlib
import math
import time
from collections.abc import Iterator

from aiohttp import web

from launcher.errors import ApiError
from launcher.proxy import payloads, tracking
from launcher.proxy.app_keys import BODY, CALLER, HISTORY, IS_RECORDED, MASK
from launcher.proxy.endpoints import ENDPOINTS, served_at
from launcher.proxy.responses import error_response

MOST_AT_ONCE = 50  # Callers that are not let in get this many rows, and then one in each interval.
INTERVAL = 60
_LONGEST_NAME = 200
_MOST_PARTS = max(path.count("/") for path in ENDPOINTS)


class RefusalRecorder:
    def __init__(self) -> None:
        self._allowed_from = -math.inf
        self._skipped = 0

    @contextlib.contextmanager
    def recording(self, request: web.Request) -> Iterator[None]:
        """Of two such blocks, the inner one records."""
        began = time.time(), time.monotonic()
        try:
            yield
        except ApiError as error:
            if _is_inference(request) and not request.get(IS_RECORDED) and self._may_add(request):
                self._record(request, error.masked(request.app[MASK]), *began)
            raise

    def _may_add(self, request: web.Request) -> bool:
        if CALLER in request:
            return True
        now = time.monotonic()
        self._allowed_from = max(self._allowed_from, now - (MOST_AT_ONCE - 1) * INTERVAL)
        if self._allowed_from > now:
            self._skipped += 1
            return False
        self._allowed_from += INTERVAL
        return True

    def _record(self, request: web.Request, error: ApiError, arrived: float, began: float) -> None:
        model, fields = "", None
        if BODY in request and request.path in ENDPOINTS and error.status in (403, 404):
            payload = payloads.parse(request)  # It has been parsed once, so this cannot fail.
            model, fields = payload.model if isinstance(payload.model, str) else "", payload.fields
        record = tracking.new_record(request, request.app[MASK](model)[:_LONGEST_NAME], fields)
        record.arrived, record.began, record.is_listed = arrived, began, False
        if self._skipped and CALLER not in request:
            record.notes["unrecorded"], self._skipped = [f"{self._skipped} before this one"], 0
        response = error_response(request, error)
        record.reply_headers = response.headers
        record.sent(response.body if isinstance(response.body, bytes) else b"")
        record.note_error(error)
        request.app[HISTORY].add(record)


def _is_inference(request: web.Request) -> bool:
    """A model's name may hold slashes, so any ending of an /upstream path may be the route."""
    parts = request.path.split("/")[-_MOST_PARTS:] if request.path.startswith("/upstream/") else []
    is_passed_on = any(served_at("/" + "/".join(parts[at:])) for at in range(len(parts)))
    return request.method == "POST" and (request.path in ENDPOINTS or is_passed_on)
