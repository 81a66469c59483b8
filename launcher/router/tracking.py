"""What surrounds any request to a model: its record, the limits, a cancel, and a failure."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web

from launcher.activity.records import CLIENT_LEFT, Record
from launcher.errors import ApiError, our_fault, too_many_requests
from launcher.router import auth, interrupts
from launcher.router.outlet import ClientGoneError, Outlet
from launcher.router.parts import Parts
from launcher.router.responses import error_response

log = logging.getLogger(__name__)


def new_outlet(
    parts: Parts, request: web.Request, model: str, path: str, body: bytes, is_inference: bool
) -> Outlet:
    record = Record(
        model, request.method, path, request.remote or "", request.headers, body, is_inference
    )
    record.capture_room = parts.history.captures.room_beside(body) if is_inference else -1
    key = auth.caller(request).key
    record.caller = key.digest
    if key.name:
        record.notes["key"] = [key.name]
    return Outlet(request, record, parts.settings.client_timeout)


async def run(
    parts: Parts,
    outlet: Outlet,
    serve: Callable[[], Awaitable[web.StreamResponse]],
    last_words: Callable[[ApiError], bytes],
) -> web.StreamResponse:
    """`last_words` ends a stream that has begun."""
    record, response = outlet.record, None
    parts.in_flight.enter(record)
    try:
        if record.is_inference and _is_over_a_limit(parts, outlet):
            raise too_many_requests()
        response = await _served(parts, record, serve)
        record.status = response.status
        record.error = record.error and parts.journal.mask(record.error)
    except ClientGoneError:
        pass
    except ApiError as unmasked:
        error = unmasked.masked(parts.journal.mask)
        record.status, record.error = error.status, error.message
        if outlet.is_open:
            log.warning("%s: the reply failed: %s", record.model, error.message[:200])
            with contextlib.suppress(ClientGoneError):
                await outlet.fail(last_words(error))
        else:
            response = error_response(outlet.request, error)
    finally:
        if isinstance(response, web.Response) and isinstance(response.body, bytes):
            record.reply_headers = response.headers
            record.sent(response.body)
        if record.is_waiting and record.status == CLIENT_LEFT:
            record.queued = record.elapsed_ms / 1000
        parts.in_flight.leave(record)
        if record.is_inference and record.method == "POST":
            # A peer with `discover` takes any name.
            is_local = record.model in parts.catalog.entries
            record.is_listed = is_local or bool(parts.peers.find(record.model))
            parts.history.add(record)
    return outlet.response if response is None else response


def _is_over_a_limit(parts: Parts, outlet: Outlet) -> bool:
    if 0 < parts.settings.global_concurrency_limit < parts.in_flight.inference_count:
        return True
    if not (limit := auth.caller(outlet.request).key.concurrency_limit):
        return False
    others = parts.in_flight.records.values()
    return sum(it.is_inference and it.caller == outlet.record.caller for it in others) > limit


async def _served(
    parts: Parts, record: Record, serve: Callable[[], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Turns an admin's cancel, and any bug, into an error that the client can be told."""
    try:
        with interrupts.as_errors():
            return await serve()
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task and parts.in_flight.was_cancelled(record) and not task.uncancel():
            # Not a 5xx, which a client would retry.
            raise ApiError(CLIENT_LEFT, "cancelled", "the request was cancelled") from None
        raise
    except (ApiError, ClientGoneError):
        raise
    except Exception as error:
        log.exception("%s: a request went wrong", record.model)
        raise our_fault(error) from None
