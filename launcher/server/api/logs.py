"""The log over HTTP: its history, and then its lines as they come."""

from collections.abc import Callable

from aiohttp import web

from launcher.errors import ApiError
from launcher.proxy.app_keys import SUPERVISOR
from launcher.proxy.responses import redirect, sub_path, text_response
from launcher.server.api.feeds import Feed
from launcher.server.app_keys import LOG
from launcher.system.logs import Line


async def history(request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        return redirect(f"{sub_path(request)}/ui/")
    return text_response(_choose(request.app, request.match_info.get("name", ""))[0])


async def stream(request: web.Request) -> web.StreamResponse:
    past, is_wanted = _choose(request.app, request.match_info.get("name", ""))
    feed = Feed(request.app, "text/plain; charset=utf-8")
    if "no-history" not in request.query:
        feed.put(past.encode(errors="replace"))

    def hear(line: Line) -> None:
        if is_wanted(line):
            feed.put_from_any_thread(line.text.encode(errors="replace"))

    with request.app[LOG].lines.subscribed(hear):
        return await feed.run(request)


def _choose(app: web.Application, name: str) -> tuple[str, Callable[[Line], bool]]:
    journal = app[LOG]
    if not name:
        return journal.history("shown"), lambda line: line.source in journal.shown
    if name in ("proxy", "upstream"):
        return journal.history(name), lambda line: line.source == name
    entry = app[SUPERVISOR].catalog.names.get(name)
    if entry is None:
        raise ApiError(400, "bad_request", "no such log; use proxy, upstream or a model's name")
    return journal.history_of(entry.id), lambda line: line.model == entry.id
