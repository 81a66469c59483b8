"""Defines what each dialect provides: a translation of the request, and a reply encoder."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from launcher.chat.events import ReplyEvent
from launcher.chat.types import Json, Request
from launcher.errors import ApiError

StoredItems = Mapping[str, list[Any]]  # Earlier replies left these lists in the store, by name.


class UntranslatableError(ApiError):
    """The request is sound, but only a server that speaks its dialect could answer it."""

    def __init__(self, field: str, complaint: str, code: str = "bad_request") -> None:
        super().__init__(400, code, f"{field}: {complaint}", param=field)


class Encoder(ABC):
    """Turns the events of one reply into the client's dialect."""

    dialect: ClassVar["Dialect"]

    @abstractmethod
    def feed(self, chunk: list[ReplyEvent]) -> bytes:
        """Encodes the next part of a stream."""

    @abstractmethod
    def finish(self) -> bytes:
        """Closes a stream that is complete."""

    def fail(self, error: ApiError) -> bytes:
        """Closes a stream that has broken."""
        return self.dialect.stream_error(error)

    def keep_alive(self) -> bytes:
        """Says nothing, in a way that resets the time-outs of this dialect's clients."""
        return self.dialect.keep_alive

    @abstractmethod
    def whole(self, events: list[ReplyEvent]) -> Json:
        """Encodes a reply that is not streamed."""

    def items_to_store(self) -> StoredItems:
        """Returns what later requests may refer to, once the reply is complete."""
        return {}


@dataclass(frozen=True)
class Translation:
    request: Request  # It is empty if the client only wants the model loaded.
    encoder: Encoder
    dropped: tuple[str, ...] = ()  # These fields have no counterpart.
    route: str | None = None  # A request that is no conversation goes here.
    keep_alive: float | None = None  # These seconds take the place of the model's ttl.
    truncates: bool = False  # What does not fit the context is cut, instead of being refused.
    may_be_stored: bool = True  # Otherwise nothing of the reply may reach the disk.

    @property
    def streams(self) -> bool:
        return self.request.get("stream") is True


@dataclass(frozen=True)
class Dialect:
    name: str
    error_body: Callable[[ApiError], Json]
    stream_error: Callable[[ApiError], bytes]
    ending: re.Pattern[bytes]  # A stream that stops without a match was cut short.
    keep_alive: bytes
    stream_type: str = "text/event-stream"
    keep_alive_opens_the_reply: bool = False  # No other encoder can then take the stream over.
