"""Holds what is known of one request, from its arrival until its reply has gone out."""

import functools
import random
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from launcher.activity import quotes
from launcher.activity.usage import UsageCounter
from launcher.chat import codec
from launcher.chat.types import Json
from launcher.errors import ApiError
from launcher.quantities import timestamp
from launcher.system.logs import MASK, Masker

CLIENT_LEFT = 499
OVERHEAD = 2048  # These bytes are counted for headers and bookkeeping.
_CREDENTIAL = re.compile(
    r"authorization|(?<![a-z])auth(?![a-z])|cookie|(?<!idempotency-)(?<!websocket-)key(?![a-z])"
    r"|secret|password|token(?![a-z])|jwt|assertion",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Record:
    """The proxy fills this in as the request goes along. Its durations are in seconds."""

    model: str
    method: str
    path: str
    remote: str
    request_headers: Mapping[str, str]
    request_body: bytes
    is_inference: bool = True
    id: int = 0  # This numbers the requests in flight. The activity row gets another id.
    caller: bytes = b""  # This is the digest of the API key.
    dialect: str = ""
    is_listed: bool = True  # It is false if the client made the model's name up.
    query: str = ""  # It is still escaped.
    client: str = ""  # This is its User-Agent.
    session: str = ""
    waiting_since: float | None = None  # It is set while the request waits for a model or a slot.
    was_turned_away: bool = False  # Its wait ended in a failure.
    queued: float = 0
    loading: float = 0
    first_byte: float | None = None  # It is set only for a streamed reply.
    sent_body: bytes = b""  # This is the body that the server got.
    replay: object = None  # The proxy works the request's steps out again from this.
    status: int = CLIENT_LEFT
    error: str = ""
    error_is_a_servers: bool = False
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    reply_size: int = 0
    reply_pieces: list[bytes] = field(default_factory=list)  # They are complete only if captured.
    capture_room: int = 0  # This many bytes of the reply may be kept.
    usage: UsageCounter = field(default_factory=UsageCounter)
    # They list fixups and dropped fields.
    notes: dict[str, list[str]] = field(default_factory=dict)
    # After a change that cost the prompt cache, this quotes the prompt `before` and `now`.
    first_difference: dict[str, str] = field(default_factory=dict)
    reply_repair: bytes = b""  # This is the JSON of the model's own reply, and of the repaired one.
    seed: int = field(default_factory=lambda: random.getrandbits(31))
    upstream_status: int = 0
    arrived: float = field(default_factory=time.time)
    began: float = field(default_factory=time.monotonic)

    def sent(self, data: bytes) -> None:
        self.reply_size += len(data)
        if self.reply_size <= self.capture_room:
            self.reply_pieces.append(data)

    def note_error(self, error: ApiError) -> None:
        self.status, self.error = error.status, error.message
        self.error_is_a_servers = error.is_a_servers

    def note_repair(self, original: Json, repaired: Json) -> None:
        if self.is_captured:
            self.reply_repair = codec.dumps([original, repaired])

    @property
    def is_captured(self) -> bool:
        return self.reply_size <= self.capture_room

    @property
    def stamp(self) -> int:
        """Returns its arrival in microseconds, which ties its row to its capture."""
        return round(self.arrived * 1e6)

    @functools.cached_property
    def quote(self) -> str:
        """Returns the end of the error, from where it quotes the request. Ask only at the end."""
        if not self.error:
            return ""
        bodies = {self.request_body, self.sent_body}
        return self.error[quotes.start(self.error, bodies, self.error_is_a_servers) :]

    @property
    def error_without_quote(self) -> str:
        return f"{self.error.removesuffix(self.quote)}…" if self.quote else self.error

    @property
    def state(self) -> str:
        if self.usage.chunks or self.first_byte:
            return "generating"
        return "running" if self.waiting_since is None else "queued"

    @property
    def elapsed_ms(self) -> int:
        return round((time.monotonic() - self.began) * 1000)

    @property
    def size(self) -> int:
        """Returns an upper bound on the bytes that the record holds in memory."""
        sent = 0 if self.sent_body is self.request_body else len(self.sent_body)
        return len(self.request_body) + sent + self.reply_size + len(self.reply_repair) + OVERHEAD

    @property
    def waited(self) -> float:
        current = 0 if self.waiting_since is None else time.monotonic() - self.waiting_since
        return self.queued + self.loading + current

    def begin_waiting(self) -> None:
        self.waiting_since = time.monotonic()

    def end_waiting(self, load_began: float = 0, load_ended: float = 0) -> None:
        """The part of the wait during which its model loaded is loading, and the rest queueing."""
        if (since := self.waiting_since) is not None:
            now, self.waiting_since = time.monotonic(), None
            loading = max(min(load_ended, now) - max(load_began, since), 0)
            self.loading += loading
            self.queued += now - since - loading
            if self.usage.was_asked and not self.usage.chunks:  # It waited inside the server.
                self.usage.begin()

    def time_to_first_token(self) -> float | None:
        prefill = self.usage.milliseconds()[0]
        return self.queued + self.loading + prefill / 1000 if prefill >= 0 else self.first_byte

    def details(self) -> str:
        """Joins the dialect and the milliseconds of queue, load, prefill and generation."""
        times = self.queued * 1000, self.loading * 1000, *self.usage.milliseconds()
        return "{} {:.0f} {:.0f} {:.0f} {:.0f}".format(self.dialect, *times)

    def metadata(self) -> dict[str, str]:
        return {name: ", ".join(items)[:2000] for name, items in self.notes.items() if items}

    def in_flight(self, mask: Masker) -> Json:
        """Describes the request as llama-swap's `inflight` event does."""
        metadata = self.metadata()
        return {
            "id": str(self.id),
            "timestamp": timestamp(self.arrived),
            "model": self.model,
            "req_path": self.path,
            "method": self.method,
            "req_headers": redacted(self.request_headers, mask),
            "remote_ip": self.remote,
            "resp_headers": redacted(self.reply_headers, mask),
            "resp_bytes": self.reply_size,
            "elapsed_ms": self.elapsed_ms,
            "state": self.state,
            "waited_ms": round(1000 * self.waited),
            "client": self.client,
            "session": self.session,
            **({"metadata": metadata} if metadata else {}),
        }


def is_credential(name: str) -> bool:
    """Tells whether a header or query parameter of this name may hold a secret."""
    return bool(_CREDENTIAL.search(name))


def redacted(headers: Mapping[str, str], mask: Callable[[str], str]) -> dict[str, str]:
    return {
        str(name): MASK if is_credential(name) else mask(text) for name, text in headers.items()
    }
