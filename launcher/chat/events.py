"""Defines the typed events that a reply is made of.

`decoder.Decoder` makes them from whatever a server sends. Reply fixups map events to events, the
gate decides when each goes out, and a dialect's encoder maps them to bytes. They travel in lists,
one list for each chunk that the server sent, and a whole reply is a single list.

Before the gate, the fragments of several calls may be interleaved, and a call may start a second
time to give its name late. After the gate, each call is one CallStart, its CallArguments and a
CallEnd, with nothing of that choice in between. A long call that is cut off gets no CallEnd.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from launcher.chat.types import Json

# A custom call's arguments are free text. A legacy one belongs to OpenAI's older `functions` API.
CallKind = Literal["function", "custom", "legacy"]


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallStart:
    key: object  # It ties a call's events together, since a server's ids may repeat or be missing.
    id: str
    name: str
    kind: CallKind = "function"
    extra: Json = field(default_factory=dict)
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallArguments:
    key: object
    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class CallEnd:
    key: object
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Finish:
    reason: str
    choice: int = 0
    stop_sequence: str = ""
    filled_the_context: bool = False  # The reason is `length`, though the client allowed more.


@dataclass(frozen=True, slots=True)
class ParserFailed:
    """llama-server could not parse what its model wrote. Some builds quote that text."""

    text: str
    choice: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int = 0  # This includes the cached tokens.
    cached: int = 0
    generated: int = 0  # This includes the reasoning.
    reasoning: int = 0
    prefill_ms: float = 0
    generation_ms: float = 0


@dataclass(frozen=True, slots=True)
class ReplyFields:
    """Carries a chunk's fields beside its choices, such as `id` and `timings`."""

    fields: Json


@dataclass(frozen=True, slots=True)
class ChoiceFields:
    """Carries the fields of a choice that no other event does, such as `logprobs` and `role`."""

    fields: Json
    delta: Json
    choice: int = 0


ChoiceEvent = Text | Reasoning | CallStart | CallArguments | CallEnd | Finish | ParserFailed
ReplyEvent = ChoiceEvent | Usage | ReplyFields | ChoiceFields


@dataclass(frozen=True)
class Call:
    """Holds a tool call with all of its arguments."""

    name: str
    arguments: str
    id: str = ""
    kind: CallKind = "function"
    extra: Json = field(default_factory=dict)

    def events(self, choice: int = 0) -> list[ChoiceEvent]:
        key = object()
        start = CallStart(key, self.id, self.name, self.kind, self.extra, choice)
        return [start, CallArguments(key, self.arguments, choice), CallEnd(key, choice)]


def joined(events: Iterable[ReplyEvent], kind: type[Text | Reasoning]) -> str:
    return "".join(event.text for event in events if isinstance(event, kind))


def withheld(names: Iterable[str]) -> str:
    """Returns what the client reads in place of calls that are not whole."""
    return f"[an unfinished call to {', '.join(name or 'a tool' for name in names)} was withheld]"
