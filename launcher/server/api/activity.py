"""Serves the finished requests: their rows, their totals and their captures."""

import math

from aiohttp import web

from launcher.activity.history import History
from launcher.activity.store import SORT_COLUMNS, Query, Store
from launcher.chat.types import Json
from launcher.errors import ApiError, bad_field
from launcher.proxy.app_keys import HISTORY, MASK
from launcher.proxy.responses import json_response
from launcher.server.api import parameters


async def rows(request: web.Request) -> web.Response:
    query = Query(
        _models(request),
        parameters.moment(request, "start"),
        parameters.moment(request, "end"),
        parameters.number(request, "min_id"),
        parameters.number(request, "max_id"),
        parameters.number(request, "min_status"),
        parameters.choice(request, "sort", SORT_COLUMNS),
        parameters.choice(request, "order", ("desc", "asc")) == "desc",
        parameters.number(request, "page") or 1,
        parameters.number(request, "limit", most=999) or 25,
    )
    history = request.app[HISTORY]
    found, total = await history.read(lambda store: store.page(query))
    data = [row | {"has_capture": row["id"] in history.captures} for row in found]
    paging = {"page": query.page, "limit": query.limit, "total": total}
    return json_response({"data": data, **paging, "total_pages": -(-total // query.limit)})


async def stats(request: web.Request) -> web.Response:
    query = Query(_models(request))

    def gather(store: Store) -> Json:
        histograms = {
            f"{kind}_histogram": _histogram(store.speeds(query, f"{kind}_speed"))
            for kind in ("prompt", "gen")
        }
        return store.totals(query) | histograms

    return json_response(await request.app[HISTORY].read(gather))


async def capture(request: web.Request) -> web.Response:
    history, mask = request.app[HISTORY], request.app[MASK]
    row_id = await captured_id(history, request.match_info["id"])
    return json_response(history.captures.describe(row_id, mask))


async def captured_id(history: History, text: str) -> int:
    row_id = parameters.as_whole_number(text)
    if row_id is None:
        raise bad_field("id", "expected the number of an activity row")
    await history.settle()
    if row_id not in history.captures:
        raise ApiError(404, "not_found", "capture not found")
    return row_id


def _models(request: web.Request) -> list[str]:
    return [name for name in request.query.getall("model", []) if name]


def _histogram(ascending: list[float]) -> Json | None:
    if not ascending:
        return None
    low, high, count = ascending[0], ascending[-1], len(ascending)
    bins = [0] * (min(max(math.ceil(math.log2(count)) + 1, 5), 20) if high > low else 1)
    width = (high - low) / len(bins)
    for value in ascending:
        bins[min(int((value - low) / width), len(bins) - 1) if width else 0] += 1
    percentiles = {f"p{it}": ascending[math.ceil(count * it / 100) - 1] for it in (50, 95, 99)}
    return {"bins": bins, "min": low, "max": high, "binSize": width, **percentiles}
