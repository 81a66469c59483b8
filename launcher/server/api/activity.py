"""Serves the finished requests: their rows, their totals, their sessions and their captures."""

import asyncio
import base64

from aiohttp import web

from launcher.activity import summaries
from launcher.activity.capture_tables import Capture
from launcher.activity.store import SORT_COLUMNS, Query
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field
from launcher.proxy.app_keys import HISTORY, MASK
from launcher.proxy.responses import json_response
from launcher.server.api import parameters


async def rows(request: web.Request) -> web.Response:
    history, query = request.app[HISTORY], _query(request)
    found, total = await history.rows.read(lambda store: store.page(query))
    captured = await history.captures.present([row.get("arrived_us", 0) for row in found])
    data = [row | {"has_capture": row.get("arrived_us") in captured} for row in found]
    paging = {"page": query.page, "limit": query.limit, "total": total}
    return json_response({"data": data, **paging, "total_pages": -(-total // query.limit)})


async def stats(request: web.Request) -> web.Response:
    rows, query = request.app[HISTORY].rows, _query(request)
    return json_response(await rows.read(lambda store: summaries.totals(store, query)))


async def sessions(request: web.Request) -> web.Response:
    rows, query = request.app[HISTORY].rows, _query(request)
    return json_response({"data": await rows.read(lambda store: summaries.sessions(store, query))})


async def capture(request: web.Request) -> web.Response:
    (row, found), mask = await captured(request), request.app[MASK]

    def describe() -> Json:
        optional = {
            "req_query": found.query,
            "first_difference": found.first_difference,
            "error_msg": found.error,
        }
        return {
            "id": row["id"],
            "req_path": found.path,
            "req_headers": {name: mask(it) for name, it in found.request_headers.items()},
            "req_body": base64.b64encode(mask.in_bytes(found.request_body)).decode(),
            "resp_headers": {name: mask(it) for name, it in found.reply_headers.items()},
            "resp_body": base64.b64encode(mask.in_bytes(found.reply_body)).decode(),
            **{key: value for key, value in optional.items() if value},
        }

    return json_response(await asyncio.to_thread(describe))


async def captured(request: web.Request) -> tuple[Json, Capture]:
    """Returns the row that the route names, and its capture."""
    history, row_id = request.app[HISTORY], parameters.as_whole_number(request.match_info["id"])
    if row_id is None:
        raise bad_field("id", "expected the number of an activity row")
    found, _ = await history.rows.read(lambda it: it.page(Query(min_id=row_id, max_id=row_id)))
    if not (found and (capture := await history.captures.get(found[0].get("arrived_us", 0)))):
        raise ApiError(404, "not_found", "capture not found")
    return found[0], capture


def _query(request: web.Request) -> Query:
    return Query(
        [name for name in request.query.getall("model", []) if name],
        parameters.moment(request, "start"),
        parameters.moment(request, "end"),
        parameters.number(request, "min_id"),
        parameters.number(request, "max_id"),
        parameters.number(request, "min_status"),
        parameters.choice(request, "sort", SORT_COLUMNS),
        parameters.choice(request, "order", ("desc", "asc")) == "desc",
        parameters.number(request, "page") or 1,
        parameters.number(request, "limit", most=999) or 25,
        request.query.get("session") or None,
        parameters.number(request, "min_wait_ms"),
    )
