"""Serves the log's history, and then its lines as they come."""

from collections.abc import Callable

from aiohttp import web

from launcher.catalog.entries import Catalog
from launcher.errors import ApiError
from launcher.proxy.app_keys import SUPERVISOR
from launcher.proxy.responses import redirect, sub_path, text_response
from launcher.server.api.feeds import Feed
from launcher.server.app_keys import LOG, RUNTIME
from launcher.system.logs import Line, LogHandler


async def history(request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        return redirect(f"{sub_path(request)}/ui/")
    log, catalog = request.app[LOG], request.app[SUPERVISOR].catalog
    return text_response(_choose(log, catalog, request.match_info.get("name", ""))[0])


async def stream(request: web.Request) -> web.StreamResponse:
    log, catalog = request.app[LOG], request.app[SUPERVISOR].catalog
    past, is_wanted = _choose(log, catalog, request.match_info.get("name", ""))
    feed = Feed(request.app[RUNTIME].closing, "text/plain; charset=utf-8")
    if "no-history" not in request.query:
        feed.put(past.encode(errors="replace"))

    def forward(line: Line) -> None:
        if is_wanted(line):
            feed.put_from_any_thread(line.text.encode(errors="replace"))

    with log.lines.subscribed(forward):
        return await feed.run(request)


def _choose(log: LogHandler, catalog: Catalog, name: str) -> tuple[str, Callable[[Line], bool]]:
    if not name:
        return log.history("shown"), lambda line: line.source in log.shown
    if name in ("proxy", "upstream"):
        return log.history(name), lambda line: line.source == name
    entry = catalog.names.get(name)
    if entry is None:
        raise ApiError(400, "bad_request", "no such log; use proxy, upstream or a model's name")
    return log.history_of(entry.id), lambda line: line.model == entry.id
