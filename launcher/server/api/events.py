"""`/api/events`: the state of the launcher, and then each change to it."""

import contextlib
import time

from aiohttp import web

from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.proxy.app_keys import HISTORY, IN_FLIGHT, MASK, NAMES, PEERS, SUPERVISOR
from launcher.scheduler.states import State
from launcher.server.api import facts
from launcher.server.api.feeds import Feed
from launcher.server.api.listing import public_state
from launcher.server.app_keys import LOG, RUNTIME
from launcher.system.logs import Line

PROGRESS_INTERVAL = 0.25


async def stream(request: web.Request) -> web.StreamResponse:
    feed = Feed(request.app, "text/event-stream")
    teller = _Teller(request.app, feed)
    with contextlib.ExitStack() as stack:
        for subscription in (
            request.app[LOG].lines.subscribed(teller.log_line),
            request.app[SUPERVISOR].changes.subscribed(teller.models),
            request.app[PEERS].changes.subscribed(teller.models),
            request.app[RUNTIME].applied.subscribed(teller.settings),
            request.app[NAMES].profile_changes.subscribed(teller.profile),
            request.app[HISTORY].written.subscribed(teller.row),
            request.app[IN_FLIGHT].changes.subscribed(teller.request),
        ):
            stack.enter_context(subscription)
        teller.past_logs()
        teller.state()
        return await feed.run(request, teller.progress, PROGRESS_INTERVAL, after_loss=teller.state)


class _Teller:
    def __init__(self, app: web.Application, feed: Feed) -> None:
        self._app = app
        self._feed = feed
        self._told: dict[int, tuple[float, str, int]] = {}  # by request: when, its model and size

    def past_logs(self) -> None:
        for source in ("proxy", "upstream"):
            self._tell("logData", {"source": source, "data": self._app[LOG].history(source)})

    def state(self) -> None:
        self._told.clear()
        self.settings(None)
        self.profile(self._app[NAMES].profile)
        requests = [self._in_flight(it) for it in self._app[IN_FLIGHT].records.values()]
        self._tell(
            "inflight", {"operation": "snapshot"} | ({"requests": requests} if requests else {})
        )

    def log_line(self, line: Line) -> None:
        if not self._feed.is_full:
            message = _frame("logData", {"source": line.source, "data": line.text})
            self._feed.put_from_any_thread(message)

    def models(self, _: object) -> None:
        self._tell("modelStatus", _model_status(self._app))

    def settings(self, _: object) -> None:
        self.models(None)
        names = (
            name.strip() for name in self._app[SUPERVISOR].catalog.settings.ui.activity.session_id
        )
        self._tell("uiConfig", {"activity": {"session_id": [*filter(None, dict.fromkeys(names))]}})

    def profile(self, name: str | None) -> None:
        self._tell("profileChanged", {"active": name})

    def row(self, row_id: int) -> None:
        self._tell("activity", {"id": row_id})

    def request(self, record: Record) -> None:
        if self._feed.is_full:
            return
        if record.id in self._app[IN_FLIGHT].records:
            self._tell("inflight", {"operation": "upsert", "request": self._in_flight(record)})
        else:
            self._told.pop(record.id, None)
            self._tell("inflight", {"operation": "remove", "id": str(record.id)})

    def progress(self) -> None:
        due = time.monotonic() - PROGRESS_INTERVAL
        for record in self._app[IN_FLIGHT].records.values():
            when, *told = self._told.get(record.id, (0,))
            if when <= due and told != [record.model, record.reply_size]:
                self.request(record)

    def _in_flight(self, record: Record) -> Json:
        self._told[record.id] = time.monotonic(), record.model, record.reply_size
        return record.in_flight(self._app[MASK])

    def _tell(self, kind: str, payload: object) -> None:
        if not self._feed.is_full:
            self._feed.put(_frame(kind, payload))


def _frame(kind: str, payload: object) -> bytes:
    """llama-swap's tools expect no space after the colons, and JSON inside a string."""
    message = codec.dumps({"type": kind, "data": codec.dumps_text(payload)})
    return b"event:message\ndata:" + message + b"\n\n"


def _model_status(app: web.Application) -> list[Json]:
    states, described = app[SUPERVISOR].states(), []
    for entry in app[SUPERVISOR].catalog.entries.values():
        model, known = entry.config, facts.of(entry, app[SUPERVISOR].last_seen(entry))
        optional = {
            "aliases": entry.aliases,
            "capabilities": known.flags(),
            "context_length": known.context,
        }
        state = public_state(states.get(entry.id, State.STOPPED))
        status = _status(entry.id, model.name, model.description, state, model.unlisted)
        described.append(status | {key: value for key, value in optional.items() if value})
    remote = (_status(f"{it.id}/{model}") | {"peerID": it.id} for it, model in app[PEERS].models())
    return [*described, *remote]


def _status(
    model_id: str, name: str = "", description: str = "", state: str = "", unlisted: bool = False
) -> Json:
    labels = {"id": model_id, "name": name, "description": description}
    return labels | {"state": state, "unlisted": unlisted, "peerID": ""}
