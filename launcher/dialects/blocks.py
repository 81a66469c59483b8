"""Cuts a reply's deltas into blocks that never overlap, as Messages and Responses need them.

Only the oldest unfinished block streams. Whatever arrives for a later one waits its turn, so a
server that interleaves two calls still gives two whole calls.
"""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from launcher.chat import codec, nesting, replies, turns
from launcher.chat.assembly import begins_another_call
from launcher.chat.types import Chunk, Json, ToolCall
from launcher.chat.usage import Usage

Kind = Literal["reasoning", "text", "call"]
Step = Literal["open", "grow", "close"]
# A call that is never found whole only makes later blocks wait for the end of the reply.
_PARSES_PER_CALL = 8


@dataclass
class Block:
    kind: Kind
    index: int
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """For a call, its arguments."""
        return "".join(self.pieces)

    @property
    def arguments(self) -> Json | None:
        """None if the call is not whole."""
        return nesting.loads_object(self.text.strip() or "{}") if self.name else None


Change = tuple[Step, Block, str]


class Blocks:
    def __init__(self) -> None:
        self.all: list[Block] = []
        self.finish_reason: str | None = None
        self.usage = Usage()
        self._calls: dict[int, Block] = {}  # the latest under each of the server's indexes
        self._head = 0
        self._sent: int | None = None  # pieces of the head block; None until it is opened
        self._parsed_at: set[int] = set()  # the head call's numbers of pieces

    @property
    def was_cut_off(self) -> bool:
        return self.finish_reason in ("length", "content_filter")

    def add(self, chunk: Chunk) -> tuple[str, str]:
        """Returns what the chunk says and what it thinks."""
        choice = replies.first_choice(chunk)
        delta = choice.get("delta") or {}
        said, thought = replies.texts(delta)
        if thought:
            self._add_text("reasoning", thought)
        if said:
            self._add_text("text", said)
        for call in turns.calls(delta):
            self._add_call(call)
        self.finish_reason = choice.get("finish_reason") or self.finish_reason
        self.usage = Usage.of(chunk) or self.usage
        return said, thought

    def feed(self, chunk: Chunk) -> list[Change]:
        self.add(chunk)
        return list(self._changes(final=False))

    def finish(self) -> list[Change]:
        return list(self._changes(final=True))

    def note_on(self, broken_call: Block) -> str:
        """In its place, where arguments must be an object. `{}` would pass for a whole call."""
        if self.was_cut_off:  # the finish reason tells of it
            return ""
        return replies.withheld([broken_call.name])

    def _add_text(self, kind: Kind, text: str) -> None:
        if not self.all or self.all[-1].kind != kind:
            self.all.append(Block(kind, len(self.all)))
        self.all[-1].pieces.append(text)

    def _add_call(self, call: ToolCall) -> None:
        index, function = call.get("index", 0), turns.function(call)
        block = self._calls.get(index)
        if block is None or begins_another_call(call, block.call_id):
            call_id = call.get("id") or f"call_{uuid.uuid4().hex[:24]}"
            block = self._calls[index] = Block("call", len(self.all), call_id)
            self.all.append(block)
        if block.index < self._head:  # its arguments were whole, and the client has them
            return
        block.name = function.get("name") or block.name
        if arguments := replies.arguments_text(function.get("arguments")):
            block.pieces.append(arguments)

    def _changes(self, final: bool) -> Iterator[Change]:
        while self._head < len(self.all):
            block = self.all[self._head]
            if self._sent is None:
                if block.kind == "call" and not (final or (block.name and block.pieces)):
                    return  # its name may still be growing
                self._sent = 0
                yield "open", block, ""
            if unsent := "".join(block.pieces[self._sent :]):
                self._sent = len(block.pieces)
                yield "grow", block, unsent
            if not final and (block is self.all[-1] or self._may_grow(block)):
                return
            yield "close", block, ""
            self._head, self._sent, self._parsed_at = self._head + 1, None, set()

    def _may_grow(self, head: Block) -> bool:
        if head.kind != "call":
            return False
        size = len(head.pieces)
        if size in self._parsed_at or len(self._parsed_at) == _PARSES_PER_CALL:
            return True
        self._parsed_at.add(size)
        return codec.loads_object(head.text) is None
