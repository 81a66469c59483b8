"""Server-sent events. The result never depends on where the network split the bytes."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from launcher.chat import codec

DONE = b"data: [DONE]\n\n"
_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_FIELD = re.compile(rb"([^:]*):? ?(.*)", re.DOTALL)


class Event(NamedTuple):
    name: str
    data: bytes


class Framer:
    """Holds back an unfinished event, so that an error can follow whatever has been sent."""

    def __init__(self) -> None:
        self._held = bytearray()

    @property
    def is_between_events(self) -> bool:
        return not self._held

    def feed(self, data: bytes) -> bytes:
        """The whole events that `data` completes, byte for byte."""
        if not self._held and data.endswith(b"\n\n"):
            return data
        unsearched = max(0, len(self._held) - 2)
        self._held += data
        found = ((self._held.rfind(blank, unsearched), len(blank)) for blank in _BLANK_LINES)
        end = max((start + length for start, length in found if start >= 0), default=0)
        whole = bytes(self._held[:end])
        del self._held[:end]
        return whole

    def finish(self) -> bytes:
        """What followed the last whole event."""
        rest = bytes(self._held)
        self._held.clear()
        return rest


def parse(whole_events: bytes) -> Iterator[Event]:
    """The events that carry data. Comments and pings are skipped."""
    name = ""
    data: list[bytes] = []
    for line in [*whole_events.splitlines(), b""]:
        if not line:
            if data:
                yield Event(name, b"\n".join(data))
            name, data = "", []
        elif match := _FIELD.fullmatch(line):
            field, value = match.groups()
            if field == b"data":
                data.append(value)
            elif field == b"event":
                name = value.decode(errors="replace")
            elif field == b"error":  # how older llama-server builds report a failure
                name = "error"
                data.append(value)


def frame(payload: Any, name: str = "") -> bytes:
    head = f"event: {name}\n".encode() if name else b""
    return head + b"data: " + codec.dumps(payload) + b"\n\n"
