"""Serves the log's history, and then its lines as they come."""

import asyncio
from dataclasses import dataclass

from aiohttp import web

from launcher.activity.journal import Range
from launcher.errors import ApiError
from launcher.proxy.responses import redirect, sub_path, text_response
from launcher.runtime.runtime import Runtime
from launcher.server.api import parameters
from launcher.server.api.feeds import Feed
from launcher.server.app_keys import RUNTIME
from launcher.system.logs import HISTORY, Line

MOST_LINES = 5000


@dataclass(frozen=True)
class _Source:
    runtime: Runtime
    name: str  # This is `proxy`, `upstream` or `shown`, unless it is one model's log.
    model: str | None = None

    def text_of(self, line: Line) -> str:
        """Returns nothing for a line that belongs elsewhere."""
        if self.model is not None:
            return line.text if line.model == self.model else ""
        return line.named_text if line.source in self._kinds else ""

    def of_this_run(self) -> str:
        log = self.runtime.log
        return log.history(self.name) if self.model is None else log.history_of(self.model)

    async def of_earlier_runs(self) -> str:
        if (room := HISTORY - len(self.of_this_run())) < HISTORY // 10:
            return ""  # Some of this run's lines may be missing too, which would leave a gap.
        text = await self.between(0, self.runtime.history.started)
        return text if len(text) <= room else text[-room:].partition("\n")[2]

    async def between(self, start: float, end: float) -> str:
        kinds, log = self._kinds, self.runtime.log
        model = self.model if self.model or "upstream" in kinds else ""
        wanted = Range(start, end, model, only_models="proxy" not in kinds)
        entries = await self.runtime.history.logs.read(wanted, MOST_LINES)
        lines = (log.line(it.time, it.model or None, log.mask(it.text)) for it in entries)
        return await asyncio.to_thread("".join, map(self.text_of, lines))

    @property
    def _kinds(self) -> tuple[str, ...]:
        return self.runtime.log.shown if self.name == "shown" else (self.name,)


async def history(request: web.Request) -> web.Response:
    if "text/html" in request.headers.get("Accept", ""):
        return redirect(f"{sub_path(request)}/ui/")
    start, end = (parameters.moment(request, name) for name in ("start", "end"))
    source = await _choose(request)
    if start is None and end is None:
        return text_response(await source.of_earlier_runs() + source.of_this_run())
    return text_response(await source.between(start or 0, end or Range.end))


async def stream(request: web.Request) -> web.StreamResponse:
    source = await _choose(request)
    feed = Feed(request.app[RUNTIME].closing, "text/plain; charset=utf-8")
    if "no-history" not in request.query:
        feed.put((await source.of_earlier_runs() + source.of_this_run()).encode(errors="replace"))

    def forward(line: Line) -> None:
        if text := source.text_of(line):
            feed.put_from_any_thread(text.encode(errors="replace"))

    with request.app[RUNTIME].log.lines.subscribed(forward):
        return await feed.run(request)


async def _choose(request: web.Request) -> _Source:
    runtime, name = request.app[RUNTIME], request.match_info.get("name")
    if not name or name in ("proxy", "upstream"):
        return _Source(runtime, name or "shown")
    entry = runtime.catalog.names.get(name)
    if entry or await runtime.history.logs.read(Range(model=name), 1):  # A log outlasts its model.
        return _Source(runtime, "upstream", entry.id if entry else name)
    raise ApiError(400, "bad_request", "no such log; use proxy, upstream or a model's name")
