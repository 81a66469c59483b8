"""Reads and writes server-sent events, wherever the network has split the bytes."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

from launcher.chat import codec
from launcher.errors import bad_gateway

DONE = b"data: [DONE]\n\n"
LONGEST_EVENT = 64 << 20
_BLANK_LINES = (b"\n\n", b"\n\r", b"\r\r")  # Each is a line ending and the start of another.


class ServerSentEvent(NamedTuple):
    name: str
    data: bytes

    @property
    def is_done(self) -> bool:
        return self.data == b"[DONE]"


class Framer:
    """Holds back an unfinished event, so that an error can follow whatever has been sent."""

    def __init__(self) -> None:
        self._held = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Returns the whole events that `data` completes, byte for byte. It may raise ApiError."""
        if not self._held and data.endswith(b"\n\n"):
            return data
        unsearched = max(0, len(self._held) - 1)
        self._held += data
        blank = max(self._held.rfind(it, unsearched) for it in _BLANK_LINES)
        end = blank + 2 if blank >= 0 else 0
        # The rest of a CRLF follows, or one more blank line.
        if self._held.startswith((b"\r", b"\n"), end):
            end += 2 if self._held.startswith(b"\r\n", end) else 1
        if len(self._held) - end > LONGEST_EVENT:
            raise bad_gateway(f"the server sent an event of over {LONGEST_EVENT >> 20} MiB")
        whole = bytes(self._held[:end])
        del self._held[:end]
        return whole

    def finish(self) -> bytes:
        """Returns what followed the last whole event."""
        rest = bytes(self._held)
        self._held.clear()
        return rest


def parse(whole_events: bytes) -> Iterator[ServerSentEvent]:
    """Yields the events that carry data, and skips comments and pings."""
    name = ""
    data: list[bytes] = []
    for line in [*whole_events.splitlines(), b""]:
        if not line:
            if data:
                yield ServerSentEvent(name, b"\n".join(data))
            name, data = "", []
            continue
        field, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.decode(errors="replace")


def frame(payload: Any, name: str = "") -> bytes:
    head = f"event: {name}\n".encode() if name else b""
    return head + b"data: " + codec.dumps(payload) + b"\n\n"
