"""What is known of one request, from its arrival until its reply has gone out."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from launcher.activity.usage import UsageCounter
from launcher.chat.types import Json
from launcher.quantities import timestamp
from launcher.system.logs import MASK, Masker

CLIENT_LEFT = 499
OVERHEAD = 2048  # bytes, for headers and bookkeeping
_CREDENTIAL = re.compile(
    r"authorization|(?<![a-z])auth(?![a-z])|cookie|(?<!idempotency-)(?<!websocket-)key(?![a-z])"
    r"|secret|password|token(?![a-z])|jwt|assertion",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Record:
    """Filled in as its request goes along."""

    model: str
    method: str
    path: str
    remote: str
    request_headers: Mapping[str, str]
    request_body: bytes
    is_inference: bool = True
    id: int = 0  # among the requests in flight; its row gets another
    caller: bytes = b""  # tells one API key from another
    dialect: str = ""
    is_listed: bool = True  # its model's name is one of ours, not one that the client made up
    is_waiting: bool = False  # for a model of this box
    queued: float = 0  # seconds, as are the next two
    loading: float = 0
    first_byte: float | None = None  # of a streamed reply, since the request came
    sent_body: bytes = b""  # as the server got it
    replay: object = None  # The proxy works the request's steps out again from this.
    status: int = CLIENT_LEFT
    error: str = ""
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    reply_size: int = 0
    reply_pieces: list[bytes] = field(default_factory=list)  # whole only if `is_captured`
    capture_room: int = 0  # bytes of the reply that may be kept
    usage: UsageCounter = field(default_factory=UsageCounter)
    notes: dict[str, list[str]] = field(default_factory=dict)  # fixups, and what was dropped
    arrived: float = field(default_factory=time.time)
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None

    def sent(self, data: bytes) -> None:
        self.reply_size += len(data)
        if self.reply_size <= self.capture_room:
            self.reply_pieces.append(data)

    @property
    def is_captured(self) -> bool:
        return self.reply_size <= self.capture_room

    @property
    def elapsed_ms(self) -> int:
        return round(((self.ended or time.monotonic()) - self.began) * 1000)

    @property
    def size(self) -> int:
        """At most what it holds in memory."""
        sent = 0 if self.sent_body is self.request_body else len(self.sent_body)
        return len(self.request_body) + sent + self.reply_size + OVERHEAD

    def waited_for(self, launch_began: float, launch_ready: float) -> None:
        """Its model has just been given to it. Splits the time so far between the two."""
        now, self.is_waiting = time.monotonic(), False
        self.loading = max(launch_ready - max(launch_began, self.began), 0)
        self.queued = now - self.began - self.loading

    def time_to_first_token(self) -> float | None:
        prefill = self.usage.milliseconds()[0]
        return self.queued + self.loading + prefill / 1000 if prefill >= 0 else self.first_byte

    def details(self) -> str:
        """The dialect, then the milliseconds of queue, load, prefill and generation."""
        times = self.queued * 1000, self.loading * 1000, *self.usage.milliseconds()
        return "{} {:.0f} {:.0f} {:.0f} {:.0f}".format(self.dialect, *times)

    def metadata(self) -> dict[str, str]:
        return {name: ", ".join(items)[:2000] for name, items in self.notes.items() if items}

    def in_flight(self, mask: Masker) -> Json:
        """As llama-swap's `inflight` event has it."""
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
            **({"metadata": metadata} if metadata else {}),
        }


def is_credential(name: str) -> bool:
    """Of a header or a query parameter."""
    return bool(_CREDENTIAL.search(name))


def redacted(headers: Mapping[str, str], mask: Masker) -> dict[str, str]:
    return {
        str(name): MASK if is_credential(name) else mask(text) for name, text in headers.items()
    }
