"""The log over HTTP: its history, and then its lines as they come."""

from collections.abc import Callable

from aiohttp import web

from launcher.errors import ApiError
from launcher.logs import Line
from launcher.router.api.feeds import Feed
from launcher.router.parts import Parts
from launcher.router.responses import redirect, sub_path, text_response


async def history(parts: Parts, request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        return redirect(f"{sub_path(request)}/ui/")
    return text_response(_choose(parts, request.match_info.get("name", ""))[0])


async def stream(parts: Parts, request: web.Request) -> web.StreamResponse:
    past, is_wanted = _choose(parts, request.match_info.get("name", ""))
    feed = Feed(parts, "text/plain; charset=utf-8")
    if "no-history" not in request.query:
        feed.put(past.encode(errors="replace"))

    def hear(line: Line) -> None:
        if is_wanted(line):
            feed.put_from_any_thread(line.text.encode(errors="replace"))

    with parts.journal.lines.heard_by(hear):
        return await feed.run(request)


def _choose(parts: Parts, name: str) -> tuple[str, Callable[[Line], bool]]:
    journal = parts.journal
    if not name:
        return journal.history("shown"), lambda line: line.source in journal.shown
    if name in ("proxy", "upstream"):
        return journal.history(name), lambda line: line.source == name
    entry = parts.catalog.names.get(name)
    if entry is None:
        raise ApiError(400, "bad_request", "no such log; use proxy, upstream or a model's name")
    return journal.history_of(entry.id), lambda line: line.model == entry.id
