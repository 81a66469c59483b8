"""Stage 10: records a request to a model however it ends, and tells its client of a failure."""

import contextlib
import logging
from collections.abc import AsyncIterator

from aiohttp import web

from launcher.activity import sessions
from launcher.activity.records import CLIENT_LEFT, Record
from launcher.chat.types import Json
from launcher.errors import ApiError, ClientGoneError, internal_error, too_many_requests
from launcher.proxy.app_keys import (
    BODY,
    CALLER,
    HISTORY,
    IN_FLIGHT,
    IS_RECORDED,
    MASK,
    PEERS,
    SUPERVISOR,
)
from launcher.proxy.client_stream import ClientStream
from launcher.proxy.endpoints import dialect_at
from launcher.routing.names import Route
from launcher.system import interrupts

_LONGEST_CLIENT = 200
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def recorded(
    request: web.Request,
    route: Route,
    fields: Json | None,
    path: str = "",
    is_inference: bool = True,
) -> AsyncIterator[ClientStream]:
    """No error leaves the block. Afterwards, the stream's `response` is the one to return.

    `path` is the server's own, if the request's is under /upstream.
    """
    app, dialect = request.app, dialect_at(path or request.path)
    record = new_record(request, route.targets[0].id, fields, is_inference)
    client = ClientStream(request, record, dialect, app[SUPERVISOR].catalog.settings)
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


def new_record(
    request: web.Request, model: str, fields: Json | None, is_inference: bool = True
) -> Record:
    """It also takes a request that was refused before its caller or its body was known."""
    app, headers, body = request.app, request.headers, request.get(BODY, b"")
    mask, request[IS_RECORDED] = app[MASK], True
    path, remote = mask(request.path), request.remote or ""
    record = Record(model, request.method, path, remote, headers, body, is_inference)
    record.query = request.rel_url.raw_query_string
    record.client = mask(headers.get("User-Agent", ""))[:_LONGEST_CLIENT]
    configured = app[SUPERVISOR].catalog.settings.ui.activity.session_id
    record.session = sessions.name(headers, configured, fields or {}, mask)
    record.dialect = dialect_at(request.path).name if is_inference else ""
    is_captured = is_inference and BODY in request
    record.capture_room = app[HISTORY].captures.room_beside(body) if is_captured else -1
    if caller := request.get(CALLER):
        record.caller = caller.rights.key.digest
        record.notes["key"] = [name] if (name := caller.rights.key.name) else []
    return record


async def _fail(client: ClientStream, error: Exception) -> None:
    record = client.record
    if not isinstance(error, ApiError):
        log.error("%s: a request went wrong", record.model, exc_info=error)
        error = internal_error(error)
    error = error.masked(client.request.app[MASK])
    record.note_error(error)
    if client.is_open:
        headline = record.error_without_quote.partition("\n")[0]  # The rest is the server's log.
        log.warning("%s: the reply failed: %s", record.model, headline[:200])
    await client.fail(error)


def _finish(app: web.Application, record: Record) -> None:
    record.end_waiting()
    was_cut = record.status == CLIENT_LEFT or (record.error and record.usage.chunks)
    if (was_cut or record.status >= 502) and record.usage.estimate():
        record.notes["estimated"] = ["tokens", "times"]
    if dropped := record.notes.get("dropped"):  # The client chose these names.
        record.notes["dropped"] = [*map(app[MASK], dropped)]
    app[IN_FLIGHT].leave(record)
    if record.is_inference and record.method == "POST":
        # A peer with `discover` takes any name, which must not become a metric's label.
        is_local = record.model in app[SUPERVISOR].catalog.entries
        record.is_listed = is_local or bool(app[PEERS].find(record.model))
        app[HISTORY].add(record)
