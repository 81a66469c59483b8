"""Takes a reply's chunks, from one attempt or several, and gives the client one reply."""

import contextlib
import copy
from collections.abc import Iterator

from aiohttp import web

from launcher.chat import replies, turns
from launcher.chat.assembly import Assembler
from launcher.chat.types import Chunk, Json
from launcher.dialects.base import Encoder
from launcher.dialects.openai import ChatEncoder
from launcher.errors import ApiError
from launcher.router.exchange import Exchange


class Delivery:
    def __init__(self, exchange: Exchange, encoder: Encoder, streams: bool) -> None:
        self._exchange = exchange
        self._encoder = encoder
        self._whole = None if streams else Assembler()
        self._identity: Json | None = None
        self._has_role = False

    @property
    def is_verbatim(self) -> bool:
        """Whether the next attempt's chunks would go out as they come."""
        return isinstance(self._encoder, ChatEncoder) and not (self._whole or self._identity)

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Takes what a failed attempt has added out of a reply that is not streamed."""
        before = copy.deepcopy(self._whole)
        try:
            yield
        except ApiError:
            self._whole = before
            raise

    def begin_attempt(self) -> None:
        self._has_role = self._identity is not None

    async def add(self, chunk: Chunk) -> None:
        if self._has_role:  # OpenAI's SDK would join the two into one word
            chunk = replies.map_deltas(chunk, lambda delta: turns.without(delta, "role"))
        if self._identity is None:
            kind = "chat.completion" if self._whole else "chat.completion.chunk"
            self._identity = {key: chunk[key] for key in ("id", "created", "model") if key in chunk}
            self._identity["object"] = kind
        if self._whole:
            self._whole.add(chunk | self._identity)
        else:
            await self._exchange.outlet.write(self._encoder.feed(chunk | self._identity))

    async def end(self) -> web.StreamResponse:
        if self._whole:
            return self._exchange.respond(self._encoder.whole(self._whole.reply()))
        await self._exchange.outlet.write(self._encoder.finish())
        return self._exchange.outlet.response
