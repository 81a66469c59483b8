"""What a dialect provides to the router."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from launcher.chat.types import Chunk, Json, Request
from launcher.errors import ApiError


class UntranslatableError(ApiError):
    """A sound request, which only a server that speaks its dialect could answer."""

    def __init__(self, field: str, complaint: str, code: str = "bad_request") -> None:
        super().__init__(400, code, f"{field}: {complaint}", param=field)


class Encoder(Protocol):
    """Turns one chat-completions reply into the client's dialect."""

    def feed(self, chunk: Chunk) -> bytes:
        """The events that this chunk gives rise to."""

    def finish(self) -> bytes:
        """The events that close a complete stream."""

    def fail(self, error: ApiError) -> bytes:
        """The events that close a broken one."""

    def keep_alive(self) -> bytes:
        """An event that says nothing, of a kind that resets this dialect's clients' time-outs."""

    def whole(self, reply: Json) -> Json:
        """The answer to a request that was not streamed."""


@dataclass(frozen=True)
class Translation:
    request: Request  # empty if it asks only for the model to be loaded
    encoder: Encoder
    dropped: tuple[str, ...] = ()  # fields that have no counterpart
    route: str | None = None  # where it goes, if it is no chat request
    keep_alive: float | None = None  # seconds, in place of the model's ttl

    @property
    def streams(self) -> bool:
        return self.request.get("stream") is True


@dataclass(frozen=True)
class Dialect:
    name: str
    error_body: Callable[[ApiError], Json]
    stream_error: Callable[[ApiError], bytes]
    ending: re.Pattern[bytes]  # a stream that stops without a match was cut short
    keep_alive: bytes
    stream_type: str = "text/event-stream"
    keep_alive_opens_the_reply: bool = False  # so that no other encoder can take the stream over
