"""Stage 10: records a request to a model however it ends, and tells its client of a failure."""

import contextlib
import logging
from collections.abc import AsyncIterator

from aiohttp import web

from launcher.activity.records import CLIENT_LEFT, Record
from launcher.errors import ApiError, internal_error, too_many_requests
from launcher.proxy.app_keys import BODY, CALLER, HISTORY, IN_FLIGHT, MASK, PEERS, SUPERVISOR
from launcher.proxy.client_stream import ClientGoneError, ClientStream
from launcher.proxy.endpoints import dialect_at
from launcher.routing.names import Route
from launcher.system import interrupts

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def recorded(
    request: web.Request, route: Route, path: str, is_inference: bool = True
) -> AsyncIterator[ClientStream]:
    """No error leaves the block. Afterwards, the stream's `response` is the one to return."""
    app, record = request.app, _new_record(request, route, path, is_inference)
    if is_inference:
        record.dialect = dialect_at(path).name
    client = ClientStream(request, record, dialect_at(path), app[SUPERVISOR].catalog.settings)
    app[IN_FLIGHT].enter(record)
    try:
        with interrupts.as_errors():
            yield client
        record.status, record.error = client.response.status, app[MASK](record.error)
    except ClientGoneError:
        pass
    except Exception as error:
        client.stop_keeping_alive()
        await _fail(client, error)
    finally:
        client.stop_keeping_alive()
        _finish(app, record)


def check_limits(client: ClientStream) -> None:
    """Raises a 429 if this request is one too many, for the launcher or for its key."""
    app, key = client.request.app, client.request[CALLER].rights.key
    in_flight, overall = app[IN_FLIGHT], app[SUPERVISOR].catalog.settings.global_concurrency_limit
    own = (it.is_inference and it.caller == key.digest for it in in_flight.records.values())
    if 0 < overall < in_flight.inference_count or 0 < key.concurrency_limit < sum(own):
        raise too_many_requests()


def _new_record(request: web.Request, route: Route, path: str, is_inference: bool) -> Record:
    body, key, model = request[BODY], request[CALLER].rights.key, route.targets[0].id
    record = Record(
        model, request.method, path, request.remote or "", request.headers, body, is_inference
    )
    record.capture_room = request.app[HISTORY].captures.room_beside(body) if is_inference else -1
    record.caller = key.digest
    record.notes["key"] = [key.name] if key.name else []
    return record


async def _fail(client: ClientStream, error: Exception) -> None:
    record = client.record
    if not isinstance(error, ApiError):
        log.error("%s: a request went wrong", record.model, exc_info=error)
        error = internal_error(error)
    error = error.masked(client.request.app[MASK])
    record.status, record.error = error.status, error.message
    if client.is_open:
        log.warning("%s: the reply failed: %s", record.model, error.message[:200])
    await client.fail(error)


def _finish(app: web.Application, record: Record) -> None:
    if record.is_waiting and record.status == CLIENT_LEFT:
        record.queued = record.elapsed_ms / 1000
    app[IN_FLIGHT].leave(record)
    if record.is_inference and record.method == "POST":
        # A peer with `discover` takes any name, which must not become a metric's label.
        is_local = record.model in app[SUPERVISOR].catalog.entries
        record.is_listed = is_local or bool(app[PEERS].find(record.model))
        app[HISTORY].add(record)
