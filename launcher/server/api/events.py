"""Serves `/api/events`, which sends the launcher's state and then each change to it."""

import time

from aiohttp import web

from launcher.activity.records import Record
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.routing.peers.directory import PeerDirectory
from launcher.runtime.runtime import Runtime
from launcher.scheduler.states import State
from launcher.server.api import facts
from launcher.server.api.feeds import Feed
from launcher.server.api.listing import public_state
from launcher.server.app_keys import RUNTIME
from launcher.supervisor.supervisor import Supervisor
from launcher.system.logs import Line

PROGRESS_INTERVAL = 0.25


async def stream(request: web.Request) -> web.StreamResponse:
    runtime = request.app[RUNTIME]
    feed = Feed(runtime.closing, "text/event-stream")
    writer = _EventWriter(runtime, feed)
    with (
        runtime.log.lines.subscribed(writer.log_line),
        runtime.supervisor.changes.subscribed(writer.models),
        runtime.peers.changes.subscribed(writer.models),
        runtime.applied.subscribed(writer.settings),
        runtime.names.profile_changes.subscribed(writer.profile),
        runtime.history.rows.written.subscribed(writer.row),
        runtime.in_flight.changes.subscribed(writer.request),
    ):
        for source in ("proxy", "upstream"):
            feed.put(_frame("logData", {"source": source, "data": runtime.log.history(source)}))
        writer.state()
        return await feed.run(request, writer.progress, PROGRESS_INTERVAL, after_loss=writer.state)


class _EventWriter:
    def __init__(self, runtime: Runtime, feed: Feed) -> None:
        self._runtime = runtime
        self._feed = feed
        self._records = runtime.in_flight.records
        # Each request has the time of its latest event here, and what could change since.
        self._sent: dict[int, tuple[float, str, int, str]] = {}

    def state(self) -> None:
        self._sent.clear()
        self.settings(None)
        self.profile(self._runtime.names.profile)
        requests = [self._in_flight(it) for it in self._records.values()]
        snapshot = {"requests": requests} if requests else {}
        self._send("inflight", {"operation": "snapshot", **snapshot})

    def log_line(self, line: Line) -> None:
        if not self._feed.is_full:
            message = _frame("logData", {"source": line.source, "data": line.named_text})
            self._feed.put_from_any_thread(message)

    def models(self, _: object) -> None:
        self._send("modelStatus", _model_status(self._runtime.supervisor, self._runtime.peers))

    def settings(self, _: object) -> None:
        self.models(None)
        names = map(str.strip, self._runtime.catalog.settings.ui.activity.session_id)
        self._send("uiConfig", {"activity": {"session_id": [*filter(None, dict.fromkeys(names))]}})

    def profile(self, name: str | None) -> None:
        self._send("profileChanged", {"active": name})

    def row(self, row_id: int) -> None:
        self._send("activity", {"id": row_id})

    def request(self, record: Record) -> None:
        if self._feed.is_full:
            return
        if record.id in self._records:
            self._send("inflight", {"operation": "upsert", "request": self._in_flight(record)})
        else:
            self._sent.pop(record.id, None)
            self._send("inflight", {"operation": "remove", "id": str(record.id)})

    def progress(self) -> None:
        due = time.monotonic() - PROGRESS_INTERVAL
        for record in self._records.values():
            when, *sent = self._sent.get(record.id, (0,))
            if when <= due and sent != [record.model, record.reply_size, record.state]:
                self.request(record)

    def _in_flight(self, record: Record) -> Json:
        self._sent[record.id] = time.monotonic(), record.model, record.reply_size, record.state
        return record.in_flight(self._runtime.log.mask)

    def _send(self, kind: str, payload: object) -> None:
        self._feed.put(_frame(kind, payload))


def _frame(kind: str, payload: object) -> bytes:
    """llama-swap's tools expect no space after the colons, and JSON inside a string."""
    message = codec.dumps({"type": kind, "data": codec.dumps_text(payload)})
    return b"event:message\ndata:" + message + b"\n\n"


def _model_status(supervisor: Supervisor, peers: PeerDirectory) -> list[Json]:
    states, described = supervisor.states(), []
    for entry in supervisor.catalog.entries.values():
        model, known = entry.config, facts.of(entry, supervisor.last_seen(entry))
        optional = {
            "aliases": entry.aliases,
            "capabilities": known.flags(),
            "context_length": known.context,
        }
        state = public_state(states.get(entry.id, State.STOPPED))
        status = _status(entry.id, model.name, model.description, state, model.unlisted)
        described.append(status | {key: value for key, value in optional.items() if value})
    remote = (_status(f"{it.id}/{model}") | {"peerID": it.id} for it, model in peers.models())
    return [*described, *remote]


def _status(
    model_id: str, name: str = "", description: str = "", state: str = "", unlisted: bool = False
) -> Json:
    labels = {"id": model_id, "name": name, "description": description}
    return labels | {"state": state, "unlisted": unlisted, "peerID": ""}
