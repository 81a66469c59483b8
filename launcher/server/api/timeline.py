"""Serves what each model has been doing, over this run of the launcher and the earlier ones."""

import time

from aiohttp import web

from launcher.activity.journal import Entry, Range
from launcher.chat.types import Json
from launcher.proxy.app_keys import HISTORY
from launcher.proxy.responses import json_response
from launcher.server.api import parameters

MOST_CHANGES = 20_000


async def changes(request: web.Request) -> web.Response:
    """Begins with each model's last change before the range, which gives its state at the start."""
    history, now = request.app[HISTORY], time.time()
    start, end = (parameters.moment(request, name) for name in ("start", "end"))
    wanted = Range(start or 0, end or Range.end)
    await history.restate()
    entries = await history.states.read(wanted, MOST_CHANGES)
    first = entries[0].time if len(entries) == MOST_CHANGES else wanted.start
    entries = [*await history.states.latest_of_each(first), *entries]
    listed = {
        "changes": [_described(it) for it in entries if it.model],
        "launcher": [{"time": it.time, "state": it.text} for it in entries if not it.model],
    }
    return json_response({"started": history.started, "now": now, **listed})


def _described(entry: Entry) -> Json:
    state, _, cause = entry.text.partition(" ")
    change = {"time": entry.time, "model": entry.model, "state": state}
    return change | {"cause": cause} if cause else change
