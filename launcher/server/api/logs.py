"""Serves the log's history, and then its lines as they come."""

from collections.abc import Callable

from aiohttp import web

from launcher.errors import ApiError
from launcher.proxy.responses import redirect, sub_path, text_response
from launcher.server.api.feeds import Feed
from launcher.server.app_keys import RUNTIME
from launcher.system.logs import Line


async def history(request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        return redirect(f"{sub_path(request)}/ui/")
    return text_response(_choose(request)[0])


async def stream(request: web.Request) -> web.StreamResponse:
    past, is_wanted = _choose(request)
    feed = Feed(request.app[RUNTIME].closing, "text/plain; charset=utf-8")
    if "no-history" not in request.query:
        feed.put(past.encode(errors="replace"))

    def forward(line: Line) -> None:
        if is_wanted(line):
            feed.put_from_any_thread(line.text.encode(errors="replace"))

    with request.app[RUNTIME].log.lines.subscribed(forward):
        return await feed.run(request)


def _choose(request: web.Request) -> tuple[str, Callable[[Line], bool]]:
    log, name = request.app[RUNTIME].log, request.match_info.get("name")
    if not name:
        return log.history("shown"), lambda line: line.source in log.shown
    if name in ("proxy", "upstream"):
        return log.history(name), lambda line: line.source == name
    entry = request.app[RUNTIME].catalog.names.get(name)
    if entry is None:
        raise ApiError(400, "bad_request", "no such log; use proxy, upstream or a model's name")
    return log.history_of(entry.id), lambda line: line.model == entry.id
